#include "runtime/abi/manifest_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <sstream>

#include "runtime/abi/manifest_check.h"
#include "runtime/support/checksum.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

using nlohmann::json;

constexpr std::string_view kMarker = "\n// tile-manifest ";
constexpr int kDeepest = 200;  // A pipeline within a pipeline takes two levels.

// In the order of each enumeration.
constexpr auto names(Permission) { return std::array{"read", "out", "mut"}; }
constexpr auto names(Site::Kind) { return std::array{"print", "failure", "access"}; }
constexpr auto names(Piece::Kind) {
  return std::array{"text", "scalar", "array", "tile", "shared"};
}
constexpr auto names(Step::Kind) {
  return std::array{
      "constant", "argument",    "size",    "address", "stride", "disjoint",      "processors",
      "report",   "first_block", "copy",    "compute", "jump",   "jump_unless",   "require",
      "launch",   "tensor_map",  "scratch", "zero",    "call",   "cluster_limit", "has_workspace"};
}

template <class Enum>
concept Named = requires(Enum value) { names(value); };

template <class T>
T known(std::optional<T> value, const json& name) {
  if (!value) throw std::invalid_argument("unknown name " + name.dump());
  return *value;
}

// The library would recurse to any depth, and cast any float to an integer.
void check_convertible(const json& value, int levels_left) {
  if (value.is_number_float()) throw std::invalid_argument("a number is not an integer");
  if (!value.is_structured()) return;
  if (levels_left == 0) throw std::invalid_argument("it nests too deeply");
  for (const json& member : value) check_convertible(member, levels_left - 1);
}

}  // namespace

// The library finds these by argument-dependent lookup.
template <Named Enum>
static void to_json(json& out, const Enum& value) {
  out = names(value).at(static_cast<size_t>(value));
}

template <Named Enum>
static void from_json(const json& in, Enum& value) {
  const auto all = names(Enum{});
  const auto found = std::ranges::find(all, in.get<std::string>());
  value = known(found == all.end() ? std::nullopt : std::optional(Enum(found - all.begin())), in);
}

static void to_json(json& out, const ScalarType& type) { out = std::string(name_of(type)); }
static void from_json(const json& in, ScalarType& type) {
  type = known(scalar_type_named(in.get<std::string>()), in);
}

static void to_json(json& out, const ScalarOp& op) { out = std::string(info(op).name); }
static void from_json(const json& in, ScalarOp& op) {
  op = known(scalar_op_named(in.get<std::string>()), in);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Piece, kind, text, type, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Site, kind, location, pieces, in_blocks)
// The first release wrote fewer fields of those that have defaults.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Dimension, text, size, extent, is_leading)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Parameter, name, type, is_tensor, permission, shape,
                                                races_with, is_optional)

// Steps are most of a manifest, and each uses few of its fields. The others are left out, so
// their defaults are part of the format.
static void for_each_field(const auto& visit) {
  visit("result", &Step::result);
  visit("type", &Step::type);
  visit("op", &Step::op);
  visit("operands", &Step::operands);
  visit("index", &Step::index);
  visit("immediate", &Step::immediate);
  visit("message", &Step::message);
}

static void to_json(json& out, const Step& step) {
  out["kind"] = step.kind;
  for_each_field([&](const char* name, auto field) {
    if (step.*field != Step().*field) out[name] = step.*field;
  });
}

static void from_json(const json& in, Step& step) {
  in.at("kind").get_to(step.kind);
  for_each_field([&](const char* name, auto field) {
    if (const auto found = in.find(name); found != in.end()) found->get_to(step.*field);
  });
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Entry, symbol, threads, cluster, shared_bytes,
                                                tensor_maps, producers, fibers, stack_bytes,
                                                starts_early, list_length)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelManifest, name, index_type, parameters, sizes, registers,
                                   shape_steps, launch_steps, entries, sites, is_pipeline, launched)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, arch, kernels)

std::string manifest_comment(const Manifest& manifest) {
  const std::string text = json(manifest).dump(-1, ' ', true, json::error_handler_t::replace);
  return fmt::format("{}{} {:016x} {}\n", kMarker, Manifest::kVersion, checksum(text), text);
}

Manifest manifest_of_ptx(std::string_view ptx, std::string_view file) {
  const size_t start = ptx.rfind(kMarker);
  if (start == std::string_view::npos) {
    throw UserError(fmt::format("{} has no manifest: it is cut short, or not from tilec", file));
  }
  const std::string_view rest = ptx.substr(start + kMarker.size());
  std::istringstream line{std::string(rest.substr(0, rest.find_first_of("\r\n")))};
  int version = 0;
  uint64_t sum = 0;
  std::string text;
  if (line >> version && (version < 1 || version > Manifest::kVersion)) {
    throw UserError(fmt::format(
        "{} has a manifest of version {}, and this Tile reads versions 1 to {}: compile again",
        file, version, Manifest::kVersion));
  }
  std::getline(line >> std::hex >> sum >> std::ws, text);

  const auto damaged = [&](std::string_view cause) {
    return UserError(fmt::format("{} has a damaged manifest: {}", file, cause));
  };
  if (sum != checksum(text)) throw damaged("its checksum is wrong");
  try {
    const json parsed = json::parse(text);
    check_convertible(parsed, kDeepest);
    auto manifest = parsed.get<Manifest>();
    check_manifest(manifest);
    return manifest;
  } catch (const json::exception& error) {
    throw damaged(error.what());
  } catch (const std::invalid_argument& error) {
    throw damaged(error.what());
  }
}

}  // namespace tile
