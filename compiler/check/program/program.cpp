#include "compiler/check/program/program.h"

#include <filesystem>
#include <set>

#include <algorithm>
#include "compiler/check/bundle.h"
#include "compiler/check/errors.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/program/library.h"
#include "compiler/check/program/struct_parameters.h"
#include "compiler/syntax/parse.h"
#include "runtime/support/files.h"
#include "runtime/support/user_error.h"

namespace tile::check {
namespace {

namespace fs = std::filesystem;

void check_size(const std::string& path, uint64_t bytes, Span import) {
  if (bytes <= kMaxSourceBytes) return;
  throw error("source-too-large", import, "{} has {} bytes, but a source may have at most {}", path,
              bytes, kMaxSourceBytes);
}

// Two ways to one file give the same text.
std::string identity_of(const fs::path& path) {
  std::error_code no_such_file;
  return fs::weakly_canonical(path, no_such_file).string();
}

// The nearest files that have a name decide what it means.
Symbols visible_from(const Module& module, Symbols Module::* own) {
  Symbols visible = module.*own;
  std::set<const Module*> seen{&module};
  for (std::vector<const Module*> level = module.imports; !level.empty();) {
    Symbols found;
    Symbols in_library;
    std::vector<const Module*> next;
    for (const Module* imported : level) {
      if (!seen.insert(imported).second) continue;
      next.insert(next.end(), imported->imports.begin(), imported->imports.end());
      for (const auto& [name, symbol] : imported->*own) {
        if (imported->is_library && !module.is_library && is_private(name)) continue;
        const auto [entry, is_new] =
            (imported->is_library ? in_library : found).emplace(name, symbol);
        if (is_new) continue;
        Symbol& first = entry->second;
        if (first.constant || symbol.constant || own == &Module::own_kernels)
          first.rival = symbol.span;
        first.overloads.insert(first.overloads.end(), symbol.overloads.begin(),
                               symbol.overloads.end());
      }
    }
    visible.merge(found);
    visible.merge(in_library);
    level = std::move(next);
  }
  return visible;
}

// A struct's operators are looked for in its own file, so any other would never be used.
void check_operator(const Module& module, const ast::Function& function) {
  const auto is_own_struct = [&](const ast::Parameter& parameter) {
    return parameter.type && struct_named_by(*parameter.type, module).module == &module;
  };
  if (!ast::binary_operator(function.name.text) ||
      std::ranges::any_of(function.parameters, is_own_struct))
    return;
  throw error("no-operator", function.name.span,
              "an operator needs a parameter whose type is a struct of this file");
}

class Loader {
 public:
  Loader(Program& program, const std::vector<std::string>& include_folders,
         Diagnostics& diagnostics, const Bundle* bundle)
      : program_(program),
        include_folders_(include_folders),
        diagnostics_(diagnostics),
        bundle_(bundle) {}

  void load(SourceKind kind, const std::string& path, std::string_view text) {
    attempt([&] {
      check_size(path, text.size(), {});
      Module& main = add(kind, path, text);
      (bundle_ ? bundled_[0] : loaded_[identity_of(path)]) = &main;
    });
    // Not a range loop: each import adds a module.
    for (size_t next = 0; next < program_.modules.size();) {
      Module& module = program_.modules[next++];
      declare(module);
      for (const ast::Import& import : module.tree.imports) {
        attempt([&] {
          module.imports.push_back(import.is_library || module.is_library ? library_module(import)
                                   : bundle_ ? bundled_module(module, import)
                                             : file_module(import));
        });
      }
    }
    attempt([&] { find_visible_names(); });
    for (Module& module : program_.modules) {
      for (ast::Function& function : module.tree.functions) {
        if (function.kind == ast::Function::Kind::fn) {
          attempt([&] { check_operator(module, function); });
        } else {
          attempt([&] { expand_struct_parameters(program_, module, function); });
        }
      }
    }
  }

 private:
  template <typename Action>
  void attempt(Action action) {
    try {
      action();
    } catch (const CompileError& failure) {
      diagnostics_.report(failure.diagnostic);
    }
  }

  void find_visible_names() {
    size_t count = 0;
    for (Module& module : program_.modules) {
      module.visible = visible_from(module, &Module::own);
      module.visible_kernels = visible_from(module, &Module::own_kernels);
      count += module.visible.size() + module.visible_kernels.size();
      if (count <= kMaxVisibleNames) continue;
      throw error("too-many-names", {}, "the program's files together see more than {} names",
                  kMaxVisibleNames)
          .note("each file sees all that its imports see; import less, or merge files");
    }
  }

  Module& add(SourceKind kind, const std::string& path, std::string_view text) {
    const SourceFile& source = program_.sources.emplace_back(path, text);
    auto tree = kind == SourceKind::Entry ? parse_entry(source, diagnostics_)
                                          : parse_file(source, diagnostics_);
    return program_.modules.emplace_back(
        Module{.text = source.text, .tree = std::move(tree).value_or(ast::File{})});
  }

  const Module* library_module(const ast::Import& import) {
    // The library's own files name their parts by paths, which are no names that users can write.
    const EmbeddedFile* file =
        find_library_module(fs::path(import.target).replace_extension().string());
    if (!file) {
      throw error("unknown-module", import.span, "the standard library has no module `{}`",
                  import.target)
          .note(fmt::format(
              "the prelude needs no import; a file of your own is written `import \"{}.tile\";`",
              import.target));
    }
    Module*& module = loaded_[std::string(file->path)];
    if (!module) module = &add(SourceKind::File, std::string(file->path), file->text);
    module->is_library = true;
    return module;
  }

  const Module* file_module(const ast::Import& import) {
    const std::string path = locate(import);
    Module*& module = loaded_[identity_of(path)];
    if (module) return module;
    if (program_.modules.size() >= kMaxFiles) {
      throw error("too-many-files", import.span, "a program may have at most {} files", kMaxFiles);
    }
    return module = &add(SourceKind::File, path, read_source(path, import.span));
  }

  const Module* bundled_module(const Module& importer, const ast::Import& import) {
    const auto own =
        std::ranges::find(bundled_, &importer, &decltype(bundled_)::value_type::second);
    const auto& imports = (*bundle_)[own->first].imports;
    const auto found = imports.find(import.target);
    if (found == imports.end() || found->second >= bundle_->size())
      throw error("import-not-found", import.span, "the stored sources lack `{}`", import.target);
    const BundledFile& file = (*bundle_)[found->second];
    Module*& module = bundled_[found->second];
    if (!module) module = &add(SourceKind::File, file.path, file.text);
    return module;
  }

  std::string locate(const ast::Import& import) const {
    std::vector<fs::path> folders{fs::path(import.span.file->path).parent_path()};
    folders.insert(folders.end(), include_folders_.begin(), include_folders_.end());
    CompileError failure =
        error("import-not-found", import.span, "cannot find `{}`", import.target);
    for (const fs::path& folder : folders) {
      const fs::path path = folder / import.target;
      if (std::error_code unreadable; fs::exists(path, unreadable)) return path.string();
      failure.note(fmt::format("there is no {}", path.string()));
    }
    throw failure.note("`-I FOLDER` adds a folder to look in");
  }

  void declare(Module& module) {
    for (const ast::Constant& constant : module.tree.constants) {
      const auto [entry, is_new] =
          module.own.emplace(constant.name.text, Symbol{constant.name.span, &constant, &module});
      if (!is_new) report_duplicate(constant.name.span, entry->second.span);
    }
    for (const ast::Function& function : module.tree.functions) {
      check_parameters(function);
      const ast::Name& name = function.name;
      if (function.kind != ast::Function::Kind::fn) {
        const auto [entry, is_new] = module.own_kernels.emplace(
            name.text, Symbol{name.span, nullptr, &module, {{&function, &module}}});
        if (!is_new) report_duplicate(name.span, entry->second.span);
        continue;
      }
      Symbol& symbol =
          module.own.emplace(name.text, Symbol{name.span, nullptr, &module}).first->second;
      const bool has_rival = !symbol.overloads.empty() &&
                             (function.is_struct || symbol.overloads[0].function->is_struct);
      if (symbol.constant || has_rival) report_duplicate(name.span, symbol.span);
      symbol.overloads.push_back({&function, &module});
    }
  }

  void check_parameters(const ast::Function& function) {
    std::map<std::string_view, Span> names;
    const auto add_name = [&](Span name) {
      if (const auto [entry, is_new] = names.emplace(name.text(), name); !is_new)
        report_duplicate(name, entry->second);
    };
    for (const ast::Generic& generic : function.generics) add_name(generic.name.span);
    for (const ast::Parameter& parameter : function.parameters) add_name(parameter.pattern.span);
  }

  void report_duplicate(Span one, Span other) {
    if (one.begin < other.begin) std::swap(one, other);
    diagnostics_.error("duplicate-name", one, fmt::format("`{}` is declared twice", one.text()),
                       {{other, "it is first declared here"}});
  }

  Program& program_;
  const std::vector<std::string>& include_folders_;
  Diagnostics& diagnostics_;
  const Bundle* bundle_;  // It stands in for the disk.
  std::map<std::string, Module*> loaded_;
  std::map<size_t, Module*> bundled_;
};

std::shared_ptr<Program> load_from(const Bundle* bundle, SourceKind kind, const std::string& path,
                                   std::string_view text,
                                   const std::vector<std::string>& include_folders,
                                   Diagnostics& diagnostics) {
  const int earlier_errors = diagnostics.error_count();
  auto program = std::make_shared<Program>();
  Loader(*program, include_folders, diagnostics, bundle).load(kind, path, text);
  diagnostics.keep(program);
  return diagnostics.error_count() == earlier_errors ? program : nullptr;
}

}  // namespace

std::shared_ptr<Program> load(SourceKind kind, const std::string& path, std::string_view text,
                              const std::vector<std::string>& include_folders,
                              Diagnostics& diagnostics) {
  return load_from(nullptr, kind, path, text, include_folders, diagnostics);
}

std::string read_source(const std::string& path, Span import) {
  try {
    std::error_code not_a_plain_file;
    if (const uint64_t bytes = fs::file_size(path, not_a_plain_file); !not_a_plain_file)
      check_size(path, bytes, import);
    return read_file(path);
  } catch (const UserError& failure) {
    throw error("unreadable-source", import, "{}", failure.what());
  }
}

}  // namespace tile::check

namespace tile {

Bundle bundle_of(const Program& program) {
  Bundle bundle;
  std::map<const check::Module*, size_t> places;
  // Each module added its source as it was loaded.
  for (size_t i = 0; i < program.modules.size(); ++i) {
    if (program.modules[i].is_library) continue;
    places[&program.modules[i]] = bundle.size();
    bundle.push_back({program.sources[i].path, program.sources[i].text});
  }
  for (const auto& [module, place] : places) {
    for (size_t i = 0; i < module->imports.size(); ++i) {
      if (!module->imports[i]->is_library)
        bundle[place].imports[module->tree.imports[i].target] = places.at(module->imports[i]);
    }
  }
  return bundle;
}

std::shared_ptr<Program> load_bundle(const Bundle& bundle, Diagnostics& diagnostics) {
  return check::load_from(&bundle, check::SourceKind::File, bundle.at(0).path, bundle.at(0).text,
                          {}, diagnostics);
}

const ast::Function& find_kernel(const Program& program, const std::string& name) {
  for (const ast::Function& function : program.main().tree.functions) {
    if (function.kind != ast::Function::Kind::fn && function.name.text == name) return function;
  }
  throw InternalError(fmt::format("there is no kernel `{}`", name));
}

}  // namespace tile
