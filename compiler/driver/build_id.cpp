#include "compiler/driver/build_id.h"

#include <link.h>
#include <llvm/Support/MathExtras.h>

#include <span>

// The linker's name for the start of whatever it is linking.
extern "C" [[gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;

namespace tile {
namespace {

std::string id_among(const char* notes, const Elf64_Phdr& segment) {
  for (uint64_t offset = 0; offset < segment.p_filesz;) {
    const auto& note = *reinterpret_cast<const Elf64_Nhdr*>(notes + offset);
    offset = llvm::alignTo(offset + sizeof note + note.n_namesz, segment.p_align);
    if (note.n_type == NT_GNU_BUILD_ID) return {notes + offset, note.n_descsz};
    offset = llvm::alignTo(offset + note.n_descsz, segment.p_align);
  }
  return "";
}

std::string read_build_id() {
  const auto* start = reinterpret_cast<const char*>(&__ehdr_start);
  const std::span segments(reinterpret_cast<const Elf64_Phdr*>(start + __ehdr_start.e_phoff),
                           __ehdr_start.e_phnum);
  uint64_t start_address = 0;
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type == PT_LOAD && segment.p_offset == 0) start_address = segment.p_vaddr;
  }
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    std::string id = id_among(start + (segment.p_vaddr - start_address), segment);
    if (!id.empty()) return id;
  }
  return "";
}

}  // namespace

const std::string& build_id() {
  static const std::string id = read_build_id();
  return id;
}

}  // namespace tile
