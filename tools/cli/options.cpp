#include "tools/cli/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/program_options.hpp>
#include <set>
#include <sstream>

#include "tools/cli/console.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

namespace po = boost::program_options;
using Texts = std::vector<std::string>;

constexpr unsigned kHelpWidth = 100;

struct Help {
  const char* tool;
  const char* usage;
  const char* examples;
};

constexpr Help kCompileHelp{"tilec", R"(usage: tilec FILE [OPTION]...
       tilec FILE... --format [--check]
       tilec --lsp [-I DIR]...

Compiles the kernels of a .tile file. It needs no GPU.
)",
                            R"(Examples:
  tilec softmax.tile -D T=bf16 -D N=4096                  writes softmax.ptx
  tilec softmax.tile -D T=f32 -D N=768 --emit ir          shows the IR and its layouts
  tilec saxpy.tile --emit object                          writes saxpy.o and saxpy.h
  tilec transpose.tile --arch sm_90a --emit none --explain
)"};

constexpr Help kRunHelp{"tilerun", R"(usage: tilerun FILE [NAME=VALUE]... [OPTION]...
       tilerun -e 'STATEMENTS' [OPTION]...
       tilerun

Runs a kernel of a .tile source or of a .ptx from tilec. With no FILE it is a REPL.

A VALUE is typed in (2.5, true, [[1, 2], [3, 4]]), read (x.npy, data.npz:name,
model.safetensors:name) or generated: zeros(8, 8), ones(...), rand(...), randn(...), arange(64),
reshape(arange(6), 2, 3). Results that are not saved are printed.
)",
                        R"(Examples:
  tilerun examples/softmax.tile x=x.npy -o y=y.npy
  tilerun examples/softmax.tile 'x=randn(32768, 4096)' -D T=bf16 --bench
  tilerun -e 'exp(arange(0.0, 1.0, 0.25))'
)"};

auto* text(const char* name) { return po::value<std::string>()->value_name(name); }
auto* texts(const char* name) { return po::value<Texts>()->value_name(name); }

std::string arch_names() {
  Texts names;
  for (const Arch& arch : all_archs()) names.emplace_back(arch.name);
  return fmt::format("{}", fmt::join(names, ", "));
}

NamedTexts split_assignments(const Texts& assignments, std::string_view form) {
  NamedTexts named;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == assignment.size()) {
      throw UsageError(fmt::format("expected {}, but got `{}`", form, assignment));
    }
    const std::string name = assignment.substr(0, equals);
    if (!named.emplace(name, assignment.substr(equals + 1)).second) {
      throw UsageError(fmt::format("`{}` is given twice", name));
    }
  }
  return named;
}

class CommandLine {
 public:
  // `visible` holds the tool's own options.
  CommandLine(const Texts& arguments, po::options_description visible, const Help& help) {
    visible.add_options()                                                               //
        ("kernel,k", text("NAME"), "the kernel, where the file has several")            //
        ("define,D", texts("NAME=VALUE"), "set a compile-time parameter")               //
        ("include,I", texts("DIR"), "also look for imports here")                       //
        ("check", "report out-of-range elements and, on the CPU, races and deadlocks")  //
        ("wrt", texts("NAME"), "differentiate by this input only; may be repeated")     //
        ("deterministic", "with --grad: make sums the same at every launch")            //
        ("tape-bytes", text("N"), "with --grad: the most memory for loops' values")     //
        ("help,h", "show this")                                                         //
        ("version", "show the version");
    parse(arguments, visible);
    if (has("version")) reply_ = fmt::format("{} {}\n", help.tool, TILE_VERSION);
    if (has("help")) {
      std::ostringstream page;
      page << help.usage << '\n' << visible << '\n' << help.examples;
      reply_ = page.str();
    }
  }

  bool has(const char* name) const { return values_.contains(name); }
  std::optional<std::string> one(const char* name) const {
    return has(name) ? std::optional(values_[name].as<std::string>()) : std::nullopt;
  }
  Texts all(const char* name) const { return has(name) ? values_[name].as<Texts>() : Texts(); }
  void allow_only(std::string_view job, const std::set<std::string_view>& others) const {
    for (const auto& [name, value] : values_) {
      if (name != job && !others.contains(name))
        throw UsageError(fmt::format("--{} does not go with --{}", name, job));
    }
  }
  // Those after FILE.
  Texts other_words() const {
    return words_.empty() ? Texts() : Texts(words_.begin() + 1, words_.end());
  }

  CommonOptions common() const {
    if (reply_) return {.reply = reply_};
    for (const char* option : {"set-grad", "train", "deterministic", "tape-bytes"}) {
      if (!has("grad") && has(option)) throw UsageError(fmt::format("--{} needs --grad", option));
    }
    if (!has("grad") && !has("tangent") && has("wrt"))
      throw UsageError("--wrt needs --grad or --tangent");
    return {.file = file(),
            .kernel = one("kernel"),
            .defines = split_assignments(all("define"), "-D NAME=VALUE"),
            .include_folders = all("include"),
            .arch = has("arch") ? &parse_arch(*one("arch")) : nullptr,
            .check = has("check"),
            .grad = has("grad"),
            .tangent = has("tangent"),
            .wrt = all("wrt"),
            .train = has("train"),
            .deterministic = has("deterministic"),
            .tape_bytes = tape_bytes()};
  }

 private:
  std::optional<int64_t> tape_bytes() const {
    const std::optional<std::string> given = one("tape-bytes");
    const auto bytes = given ? parse_number<int64_t>(*given) : std::nullopt;
    if (given && bytes.value_or(-1) < 0)
      throw UsageError(fmt::format("--tape-bytes is a whole number, not `{}`", *given));
    return bytes;
  }

  std::optional<std::string> file() const {
    if (words_.empty()) return {};
    return words_.front() == "-" ? "/dev/stdin" : words_.front();
  }

  void parse(const Texts& arguments, const po::options_description& options) try {
    // An abbreviation that works today would break when an option is added.
    const int style =
        po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
    const po::parsed_options parsed =
        po::command_line_parser(arguments).options(options).style(style).run();
    po::store(parsed, values_);
    words_ = po::collect_unrecognized(parsed.options, po::include_positional);
  } catch (const po::error& error) {
    throw UsageError(error.what());
  }

  po::variables_map values_;
  Texts words_;
  std::optional<std::string> reply_;
};

Emit parse_emit(const std::string& text) {
  const std::map<std::string, Emit> kinds{
      {"ptx", Emit::Ptx},     {"ast", Emit::Ast},       {"ir", Emit::Ir},    {"llvm", Emit::Llvm},
      {"cubin", Emit::Cubin}, {"object", Emit::Object}, {"none", Emit::None}};
  if (kinds.contains(text)) return kinds.at(text);
  throw UsageError(
      fmt::format("--emit is ptx, ast, ir, llvm, cubin, object or none, not `{}`", text));
}

uint64_t parse_seed(const std::string& text) {
  if (const auto seed = parse_number<uint64_t>(text)) return *seed;
  throw UsageError(fmt::format("--seed is a whole number, not `{}`", text));
}

void check_combination(const RunOptions& options) {
  if (options.file && (options.statements || options.threads)) {
    throw UsageError("-e and --threads take the place of a FILE and its kernel");
  }
  if (!options.file && (options.kernel || options.bench || options.tune || options.grad ||
                        options.tangent || !options.outputs.empty() || !options.defines.empty())) {
    throw UsageError("-k, -D, -o, --grad, --tangent, --tune and --bench need a FILE");
  }
  if (options.bench && options.check) throw UsageError("--bench would time the work of --check");
  if (options.tune && options.grad) throw UsageError("--tune times a kernel, not its adjoint");
  if (options.tune && options.tangent) throw UsageError("--tune times a kernel, not its tangent");
  if (options.grad && options.tangent) throw UsageError("give --grad or --tangent, not both");
  if (options.tune && options.check) throw UsageError("--tune would time the work of --check");
}

}  // namespace

Texts split_arguments(std::string_view line) {
  Texts arguments;
  bool is_between = true;
  char quote = 0;
  int depth = 0;
  for (const char letter : line) {
    const auto is_one_of = [&](std::string_view marks) {
      return quote == 0 && marks.find(letter) != std::string_view::npos;
    };
    if (depth <= 0 && is_one_of(" \t\r\n")) {
      is_between = true;
      continue;
    }
    if (is_between) arguments.emplace_back();
    is_between = false;
    depth += is_one_of("([") - is_one_of(")]");
    if (letter == quote || is_one_of("'\"")) {
      quote = quote == 0 ? letter : '\0';
    } else {
      arguments.back() += letter;
    }
  }
  if (quote != 0) throw UsageError(fmt::format("the quote {} is not closed", quote));
  return arguments;
}

const Arch& parse_arch(const std::string& text) {
  if (const Arch* arch = arch_named(text)) return *arch;
  throw UsageError(fmt::format("an architecture is one of {}, not `{}`", arch_names(), text));
}

DeviceChoice parse_device(const std::string& text) {
  using enum DeviceChoice::Kind;
  if (text == "auto") return {Auto, {}};
  if (text == "cpu") return {Cpu, {}};
  if (text == "cuda") return {Cuda, {}};
  if (text.starts_with("cuda:")) {
    if (const auto ordinal = parse_number<uint16_t>(text.substr(5))) return {Cuda, *ordinal};
  }
  throw UsageError(fmt::format("a device is auto, cpu, cuda or cuda:N, not `{}`", text));
}

int parse_thread_count(const std::string& text) {
  const int count = parse_number<int>(text).value_or(0);
  if (count >= 1 && count <= kMaxThreads) return count;
  throw UsageError(fmt::format("a block has 1 to {} threads, not `{}`", kMaxThreads, text));
}

CompileOptions parse_compile_options(const Texts& arguments) {
  po::options_description own("Options", kHelpWidth);
  const std::string arch_help = fmt::format("{} (default {})", arch_names(), default_arch().name);
  own.add_options()                                                                   //
      ("output,o", text("OUT"), "where to write; - is standard output")               //
      ("emit", text("KIND"), "ptx (default), ast, ir, llvm, cubin, object or none")   //
      ("depfile", text("FILE"), "list the sources there, for make or ninja")          //
      ("arch", text("ARCH"), arch_help.c_str())                                       //
      ("grad", "also compile each kernel's adjoint")                                  //
      ("tangent", "also compile each kernel's tangent, for forward mode")             //
      ("each", "make tilert_launch_each one launch on a GPU")                         //
      ("set-grad", "with --grad: set the inputs' gradients, and do not add to them")  //
      ("train", "with --grad: also compile the pair that saves values")               //
      ("explain", "tell what each source line became, and why")                       //
      ("format", "format the files in place; with --check, only test them")           //
      ("lsp", "be an editor's language server, on the standard streams")              //
      ("reference", "print the library's reference, as Markdown");
  const CommandLine line(arguments, own, kCompileHelp);
  CompileOptions options{line.common()};
  if (options.reply) return options;
  if (line.has("lsp") || line.has("reference")) {
    const char* job = line.has("lsp") ? "lsp" : "reference";
    line.allow_only(job, {"include"});
    if (options.file) throw UsageError(fmt::format("--{} takes no file", job));
    options.job =
        line.has("lsp") ? CompileOptions::Job::ServeEditor : CompileOptions::Job::PrintReference;
    return options;
  }
  if (line.has("format") && options.file) {
    line.allow_only("format", {"check"});
    options.job = CompileOptions::Job::Format;
    options.files_to_format = line.other_words();
    options.files_to_format.insert(options.files_to_format.begin(), *options.file);
    return options;
  }
  if (!options.file || !line.other_words().empty()) throw UsageError("give one .tile file");
  options.emit = parse_emit(line.one("emit").value_or("ptx"));
  options.output = line.one("output");
  options.depfile = line.one("depfile");
  options.set_grad = line.has("set-grad");
  options.each = line.has("each");
  options.explain = line.has("explain");
  if (options.output && options.emit == Emit::None) throw UsageError("--emit none has no output");
  return options;
}

RunOptions parse_run_options(const Texts& arguments) {
  po::options_description own("Options", kHelpWidth);
  own.add_options()                                                                         //
      ("output,o", texts("NAME=FILE"), "save a result as .npy or .safetensors[:name]")      //
      ("device", text("DEVICE"), "auto (default), cpu, cuda or cuda:N")                     //
      ("arch", text("ARCH"), "use this GPU's lowering, on the CPU too")                     //
      ("seed", text("N"), "for rand and randn (default 0)")                                 //
      ("grad", "run the adjoint; with --check, compare it with finite differences")         //
      ("tangent", "the same for the tangent, which is forward mode")                        //
      ("train", "with --grad: go through the pair that saves values")                       //
      ("bench", "print the median time and GB/s instead of the results")                    //
      ("tune", "time the tune(...) candidates, and remember the fastest")                   //
      ("eval,e", text("STATEMENTS"), "run them as one block, and print a last expression")  //
      ("threads", text("N"), "the threads of that block, or of the REPL's");
  const CommandLine line(arguments, own, kRunHelp);
  RunOptions options{line.common()};
  if (options.reply) return options;
  options.values = split_assignments(line.other_words(), "NAME=VALUE (in quotes if it has spaces)");
  options.outputs = split_assignments(line.all("output"), "-o NAME=FILE");
  options.device = parse_device(line.one("device").value_or("auto"));
  if (line.has("seed") && !options.file) throw UsageError("--seed is for the values of a FILE");
  options.seed = parse_seed(line.one("seed").value_or("0"));
  options.bench = line.has("bench");
  options.tune = line.has("tune");
  options.statements = line.one("eval");
  if (line.has("threads")) options.threads = parse_thread_count(*line.one("threads"));
  check_combination(options);
  return options;
}

}  // namespace tile
