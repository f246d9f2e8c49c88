#pragma once

#include <deque>
#include <memory>
#include <string>

#include "compiler/check/program/module.h"
#include "compiler/diagnostics/diagnostic.h"

namespace tile {

// The name of a field of a kernel's struct, such as `now.x`, which no file spells out.
struct FieldName : SourceFile {
  FieldName(std::string_view name, std::vector<check::Definition> around)
      : SourceFile("a struct's field", name), structs(std::move(around)) {}

  std::vector<check::Definition> structs;  // Those that it lies in, outermost first.
};

class Program : public std::enable_shared_from_this<Program> {
 public:
  check::Module& main() { return modules.front(); }
  const check::Module& main() const { return modules.front(); }

  std::deque<check::Module> modules;
  // These grow when a kernel is checked with a `-D`, whose text is a source too.
  mutable std::deque<SourceFile> sources;
  mutable std::vector<ast::ExprPtr> defines;
  std::deque<FieldName> field_names;
  int64_t struct_terms = 0;  // See kMaxStructTerms.
};

// A kernel or pipeline of the main file, which must have it.
const ast::Function& find_kernel(const Program& program, const std::string& name);

namespace check {

enum class SourceKind { File, Entry };

std::shared_ptr<Program> load(SourceKind kind, const std::string& path, std::string_view text,
                              const std::vector<std::string>& include_folders,
                              Diagnostics& diagnostics);

// The text of a source file. Throws a CompileError at `import` if it cannot be read.
std::string read_source(const std::string& path, Span import);

}  // namespace check
}  // namespace tile
