#include "compiler/targets/cpu/module_image.h"

#include <fmt/format.h>
#include <llvm/IR/Constants.h>
#include <llvm/Object/ObjectFile.h>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/targets/cpu/cpu_level.h"
#include "runtime/abi/manifest_text.h"
#include "runtime/abi/module_image.h"

namespace tile {
namespace {

using llvm::Constant;
using llvm::GlobalValue;

#define TILE_NAME(name) #name,
constexpr std::array kHelpers{TILE_CPU_HELPERS(TILE_NAME)};
constexpr std::string_view kTable = "tile_helpers";

llvm::GlobalVariable* add_global(llvm::Module& module, Constant* value, bool is_constant,
                                 std::string_view name) {
  auto* global = new llvm::GlobalVariable(value->getType(), is_constant,
                                          GlobalValue::InternalLinkage, value, name);
  module.insertGlobalVariable(global);
  return global;
}

// In assembly, because the code generator makes up calls of its own after the IR is final.
Constant* add_helpers(llvm::Module& module) {
  module.appendModuleInlineAsm(".text");
  for (size_t i = 0; i < kHelpers.size(); ++i) {
    module.appendModuleInlineAsm(
        fmt::format("{}: jmp *{}+{}(%rip)", kHelpers[i], kTable, i * sizeof(CpuHelper)));
  }
  auto* type =
      llvm::ArrayType::get(llvm::PointerType::getUnqual(module.getContext()), kHelpers.size());
  return add_global(module, Constant::getNullValue(type), false, kTable);
}

// An entry that lacks a copy for some instruction set has its best one there.
Constant* add_entries(llvm::Module& module, const Manifest& manifest) {
  std::vector<llvm::Function*> best;
  for (const KernelManifest& kernel : manifest.kernels) {
    for (const Entry& entry : kernel.entries) best.push_back(module.getFunction(entry.symbol));
  }
  const std::vector<llvm::Function*> first = best;
  std::vector<Constant*> entries;
  for (const InstructionSet set : kInstructionSets) {
    for (auto [function, original] : llvm::zip(best, first)) {
      if (llvm::Function* copy = module.getFunction(symbol_of_copy(original->getName().str(), set)))
        function = copy;
      function->setLinkage(GlobalValue::InternalLinkage);
      entries.push_back(function);
    }
  }
  return add_global(module, llvm::ConstantStruct::getAnon(module.getContext(), entries), true,
                    "entries");
}

}  // namespace

void add_module_image(llvm::Module& module, const ImageRequest& image, const Manifest& manifest) {
  llvm::LLVMContext& context = module.getContext();
  const auto word = [&](uint64_t value) {
    return llvm::ConstantInt::get(llvm::Type::getInt64Ty(context), value);
  };
  const auto text = [&](const std::string& contents) {
    return add_global(module, llvm::ConstantDataArray::getString(context, contents), true, "text");
  };
  Constant* helpers = add_helpers(module);
  Constant* fields = llvm::ConstantStruct::getAnon(
      {word(ModuleImage::kVersion), word(0), text(image.ptx), text(manifest_comment(manifest)),
       add_entries(module, manifest), helpers, word(kHelpers.size())});
  // The symbol is a digest of the contents, so two libraries that hold it may share one.
  add_global(module, fields, false, image.symbol)->setLinkage(GlobalValue::WeakAnyLinkage);
}

void check_undefined_symbols(std::string_view object) {
  const auto file =
      llvm::cantFail(llvm::object::ObjectFile::createObjectFile({object, "the object"}));
  for (const llvm::object::SymbolRef& symbol : file->symbols()) {
    if ((llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) == 0) continue;
    const llvm::StringRef name = llvm::cantFail(symbol.getName());
    if (!llvm::is_contained({"memcpy", "memmove", "memset", "_GLOBAL_OFFSET_TABLE_"}, name)) {
      throw InternalError(fmt::format("CPU code calls {}, which libtilert lacks", name.str()));
    }
  }
}

}  // namespace tile
