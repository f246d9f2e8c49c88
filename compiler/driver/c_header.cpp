#include "compiler/driver/c_header.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>

#include <filesystem>
#include <map>

#include "runtime/abi/saved_buffer.h"
#include "runtime/launch/arguments.h"
#include "runtime/support/files.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

constexpr std::string_view kSignature = "// Written by tilec.";

struct CParameter {
  std::string type;
  std::string name;  // With a prefix, since the user's may be a keyword or a macro.
  std::string_view wrapper;
  std::string meaning;
};

CParameter c_parameter(const Parameter& parameter) {
  const auto as = [&](std::string type, std::string_view wrapper) {
    return CParameter{
        std::move(type), "arg_" + parameter.name, wrapper,
        fmt::format("{}: {}", parameter.name,
                    parameter.is_absent()
                        ? "NULL"
                        : declared_type(parameter) + (parameter.is_optional ? ", or NULL" : ""))};
  };
  const ScalarType type = parameter.type;
  if (parameter.is_tensor || parameter.is_optional) return as("const DLTensor*", "tilert_tensor");
  if (type == ScalarType::Bool) return as("bool", "tilert_int");
  if (is_float(type)) return as(type == ScalarType::F64 ? "double" : "float", "tilert_float");
  if (is_signed(type)) return as(fmt::format("int{}_t", 8 * byte_size(type)), "tilert_int");
  return as(fmt::format("uint{}_t", 8 * byte_size(type)), "tilert_uint");
}

// An extent is the user's own text. A line's end, a backslash or a trigraph would let it out.
std::string comment(std::string text) {
  for (char& letter : text) {
    if (!llvm::isPrint(letter) || letter == '\\' || letter == '?') letter = ' ';
  }
  return fmt::format("// {}\n", text);
}

// An adjoint's name and a nested field's have a mark that no identifier has.
std::string c_kernel_name(std::string_view kernel) {
  std::string name;
  for (const char letter : kernel) {
    name += llvm::isAlnum(letter) || letter == '_' ? std::string(1, letter) : "__";
  }
  return name;
}

std::string function(const std::string& name, const std::string& symbol,
                     const KernelManifest& kernel) {
  std::vector<CParameter> parameters;
  for (const Parameter& parameter : parameters_of_c_call(kernel))
    parameters.push_back(c_parameter(parameter));
  for (const int index : sizes_without_an_axis(kernel)) {
    const std::string& size = kernel.sizes[index];
    parameters.push_back({"int64_t", "size_" + size + "_", "tilert_int", size + ": a size"});
  }
  std::string text = comment(kernel.name);
  std::string declarations;
  std::vector<std::string> arguments;
  std::map<std::string, std::string> fields_of;  // By each struct's C type.
  for (const CParameter& parameter : parameters) {
    text += comment("  " + parameter.meaning);
    const auto [whole, path] = llvm::StringRef(parameter.name).split('.');
    std::string value = whole.str();
    std::string type = parameter.type;
    if (!path.empty()) {
      const std::string field = "arg_" + c_kernel_name(path);
      value += "." + field;
      type = fmt::format("{}__{}", name, whole.str());
    }
    if (!fields_of.contains(type)) declarations += fmt::format("{} {},\n    ", type, whole.str());
    if (!path.empty())
      fields_of[type] += fmt::format("  {} {};\n", parameter.type, value.substr(whole.size() + 1));
    arguments.push_back(fmt::format("{}({})", parameter.wrapper, value));
  }
  for (const auto& [type, fields] : fields_of)
    text.insert(0, fmt::format("typedef struct {{\n{}}} {};\n\n", fields, type));
  text += fmt::format("static inline tilert_status {}(\n    {}const tilert_options* options) {{\n",
                      name, declarations);
  if (!arguments.empty()) {
    text += fmt::format("  const tilert_argument arguments[] = {{\n      {}}};\n",
                        fmt::join(arguments, ",\n      "));
  }
  return text + fmt::format("  return tilert_launch(&{}, \"{}\", {}, {}, options);\n}}\n\n", symbol,
                            kernel.name, arguments.empty() ? "NULL" : "arguments",
                            arguments.size());
}

}  // namespace

std::string c_module_name(std::string_view text) {
  std::string name;
  for (const char letter : text) {
    if (llvm::isAlnum(letter)) {
      name += letter;
    } else if (!llvm::isASCII(letter)) {
      name += fmt::format("{:02x}", static_cast<uint8_t>(letter));
    } else if (!name.empty() && !name.ends_with('_')) {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() ? "module" : name;
}

std::string c_header(const std::string& module, const std::string& symbol,
                     const Manifest& manifest) {
  std::string functions;
  std::map<std::string, std::string> kernel_of;
  for (const KernelManifest& kernel : manifest.kernels) {
    if (&kernel != manifest.kernels.data() && (&kernel - 1)->name == kernel.name) continue;
    const std::string name = fmt::format("tile_{}__{}", module, c_kernel_name(kernel.name));
    if (const auto [other, is_new] = kernel_of.emplace(name, kernel.name); !is_new) {
      throw UserError(fmt::format("`{}` and `{}` would both be the C function {}: rename one",
                                  other->second, kernel.name, name));
    }
    functions += function(name, symbol, kernel);
  }
  return fmt::format(
      R"({3} Link with the object of the same name, and with -ltilert.
#ifndef {0}_h
#define {0}_h

#include <tilert.h>

#ifdef __cplusplus
extern "C" {{
#endif

extern tilert_module {0};

// For tilert_launch and tilert_read_report.
#ifndef TILE_MODULE_{1}
#define TILE_MODULE_{1} (&{0})
#endif

{2}#ifdef __cplusplus
}}
#endif

#endif
)",
      symbol, module, functions, kSignature);
}

void check_may_replace_header(const std::string& path) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return;
  const std::string old = read_file(path);
  if (old.empty() || old.starts_with(kSignature)) return;
  throw UserError(fmt::format(
      "{} was not written by tilec, so it is not replaced: give the object another name with -o",
      path));
}

}  // namespace tile
