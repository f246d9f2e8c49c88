#include "compiler/driver/ptxas.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/Program.h>

#include "runtime/support/files.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

struct TemporaryFile {
  explicit TemporaryFile(llvm::StringRef suffix) {
    llvm::SmallString<128> name;
    if (const std::error_code error = llvm::sys::fs::createTemporaryFile("tile", suffix, name)) {
      throw UserError("cannot make a temporary file: " + error.message());
    }
    path = name.str();
    remover.setFile(path);
  }

  std::string path;
  llvm::FileRemover remover;
};

}  // namespace

std::string run_ptxas(const std::string& ptx, const Arch& arch) {
  const llvm::ErrorOr<std::string> ptxas = llvm::sys::findProgramByName("ptxas");
  if (!ptxas) throw UserError("a cubin needs the CUDA toolkit's ptxas, which is not on PATH");
  const TemporaryFile input("ptx");
  const TemporaryFile output("cubin");
  const TemporaryFile log("log");
  write_file(input.path, ptx);
  const int status = llvm::sys::ExecuteAndWait(
      *ptxas, {*ptxas, "-arch", arch.name, "-lineinfo", "-o", output.path, input.path},
      std::nullopt, {std::nullopt, log.path, log.path});
  if (status != 0) throw UserError(*ptxas + " failed:\n" + read_file(log.path));
  return read_file(output.path);
}

}  // namespace tile
