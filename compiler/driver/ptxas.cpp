#include "compiler/driver/ptxas.h"

#include <fmt/format.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/Regex.h>

#include <map>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/query.h"
#include "runtime/abi/assembly_marks.h"
#include "runtime/support/files.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

std::string make_temporary_file(llvm::StringRef suffix) {
  llvm::SmallString<128> name;
  if (const std::error_code error = llvm::sys::fs::createTemporaryFile("tile", suffix, name)) {
    throw UserError("cannot make a temporary file: " + error.message());
  }
  return std::string(name);
}

struct Assembled {
  std::string cubin;
  std::string log;
};

Assembled run_ptxas(const std::string& ptx, const Arch& arch) {
  const llvm::ErrorOr<std::string> ptxas = llvm::sys::findProgramByName("ptxas");
  if (!ptxas) throw UserError("a cubin needs the CUDA toolkit's ptxas, which is not on PATH");
  const TemporaryPath input(make_temporary_file("ptx"));
  const TemporaryPath output(make_temporary_file("cubin"));
  const TemporaryPath log(make_temporary_file("log"));
  write_file(input.path(), ptx);
  const int status = llvm::sys::ExecuteAndWait(
      *ptxas, {*ptxas, "-arch", arch.name, "-v", "-lineinfo", "-o", output.path(), input.path()},
      std::nullopt, {std::nullopt, log.path(), log.path()});
  if (status != 0) throw UserError(*ptxas + " failed:\n" + read_file(log.path()));
  return {read_file(output.path()), read_file(log.path())};
}

// By their marks. The library's have no place in the user's files but their calls.
void collect_clauses(const ir::Kernel& kernel, std::map<std::string, Span>& clauses) {
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.kind == ir::OpKind::Asm && op.span.text().starts_with("asm"))
      clauses.emplace(assembly_mark(op.span.location()), op.span);
  });
  for (const auto& callee : kernel.launched) collect_clauses(*callee, clauses);
}

}  // namespace

bool has_ptxas() { return static_cast<bool>(llvm::sys::findProgramByName("ptxas")); }

std::string assemble_cubin(const std::string& ptx, const Arch& arch) {
  return run_ptxas(ptx, arch).cubin;
}

void check_assembly(std::span<const ir::Kernel> kernels, const std::string& ptx, const Arch& arch) {
  std::map<std::string, Span> clauses;
  for (const ir::Kernel& kernel : kernels) collect_clauses(kernel, clauses);
  std::erase_if(clauses,
                [&](const auto& clause) { return ptx.find(clause.first) == std::string::npos; });
  if (clauses.empty() || !has_ptxas()) return;
  try {
    run_ptxas(ptx, arch);
  } catch (const UserError& failure) {
    for (const AssemblyFault& fault : assembly_faults(ptx, failure.what())) {
      const auto clause = clauses.find(assembly_mark(fault.location));
      if (clause == clauses.end()) continue;
      throw CompileError("refused-assembly", clause->second,
                         fmt::format("ptxas refuses this for {}: {}", arch.name, fault.message));
    }
  }
}

std::string describe_registers(const std::string& ptx, const Arch& arch) try {
  const std::string log = run_ptxas(ptx, arch).log;
  // An entry's own figures come first, and then those of the functions that it calls.
  const llvm::Regex name("^([^']+)'");
  const llvm::Regex registers("Used ([0-9]+) registers");
  const llvm::Regex spills("([0-9]+) bytes spill stores");
  std::string lines;
  for (const llvm::StringRef entry : llvm::drop_begin(llvm::split(log, "entry function '"))) {
    const auto find = [&](const llvm::Regex& pattern) {
      llvm::SmallVector<llvm::StringRef> groups;
      if (!pattern.match(entry, &groups)) throw UserError("ptxas said only:\n" + log);
      return groups[1].str();
    };
    const std::string bytes = find(spills);
    // The log has the last entry first.
    lines.insert(0, fmt::format("    {}: {} registers a thread, {}\n", find(name), find(registers),
                                bytes == "0" ? "no spills" : bytes + " bytes of spill stores"));
  }
  return fmt::format("ptxas for {}:\n{}", arch.name, lines);
} catch (const UserError& failure) {
  // A toolkit may be older than the GPU, and the rest of the explanation is still of use.
  return fmt::format("Registers are unknown: {}\n", llvm::StringRef(failure.what()).trim().str());
}

}  // namespace tile
