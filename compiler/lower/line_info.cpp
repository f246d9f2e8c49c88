#include "compiler/lower/line_info.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/DIBuilder.h>
#include <llvm/IR/Module.h>

namespace tile::lower {
namespace {

// PTX is ASCII, and its strings have no escapes.
llvm::DIFile* file_of(llvm::LLVMContext& context, Span span) {
  std::string path = span.file->path;
  std::ranges::replace_if(
      path, [](char byte) { return !llvm::isPrint(byte) || byte == '"' || byte == '\\'; }, '?');
  return llvm::DIFile::get(context, path, "");
}

}  // namespace

void enable_lines(llvm::Function& function, Span span) {
  if (!span) return;
  llvm::Module& module = *function.getParent();
  module.setModuleFlag(llvm::Module::Warning, "Debug Info Version", llvm::DEBUG_METADATA_VERSION);
  llvm::DIBuilder info(module);
  llvm::DIFile* file = file_of(module.getContext(), span);
  info.createCompileUnit(llvm::dwarf::DW_LANG_C, file, "tile", true, "", 0, "",
                         llvm::DICompileUnit::DebugDirectivesOnly);
  function.setSubprogram(
      info.createFunction(file, function.getName(), "", file, span.line(),
                          info.createSubroutineType(info.getOrCreateTypeArray({})), span.line(),
                          llvm::DINode::FlagZero, llvm::DISubprogram::SPFlagDefinition));
  info.finalize();
}

void set_line(Builder& builder, Span span) {
  llvm::DILocalScope* scope = builder.GetInsertBlock()->getParent()->getSubprogram();
  if (!scope || !span) return;
  llvm::LLVMContext& context = builder.getContext();
  llvm::DIFile* file = file_of(context, span);
  if (file != scope->getFile()) scope = llvm::DILexicalBlockFile::get(context, scope, file, 0);
  builder.SetCurrentDebugLocation(llvm::DILocation::get(context, span.line(), 0, scope));
}

}  // namespace tile::lower
