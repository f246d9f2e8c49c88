#include "compiler/driver/tuning_store.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>

#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include <cmath>
#include "compiler/driver/user_folder.h"
#include "runtime/support/checksum.h"
#include "runtime/support/files.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::string_view kSignature = "tile-tuning ";
constexpr unsigned kVersion = 1;
constexpr double kFarthestRatio = 1.5;

using Sizes = std::map<std::string, int64_t>;

// A first line that names no version is damage, and the entries after it vouch for themselves.
void refuse_newer_version(llvm::StringRef text, const std::string& path) {
  llvm::APInt version;
  if (text.consume_front(kSignature) && !text.consumeInteger(10, version) &&
      version.ugt(kVersion)) {
    throw UserError(fmt::format("{} has version {}, from a newer Tile, and is left alone", path,
                                llvm::toString(version, 10, false)));
  }
}

json to_json(const TuningKey& key) {
  return {{"device", key.device},
          {"source", key.source},
          {"kernel", key.kernel},
          {"parameters", key.fixed.parameters},
          {"sizes", key.fixed.sizes}};
}

std::string with_checksum(std::string_view entry) {
  return fmt::format("{:016x} {}", checksum(entry), entry);
}

struct Match {
  double distance;
  WrittenChoice choice;
};

// The sum of the sizes' ratios, in logarithms. Nothing if one is too far.
std::optional<double> distance_between(const Sizes& a, const Sizes& b) {
  double distance = 0;
  for (const auto& [name, size] : a) {
    if (a.size() != b.size() || !b.contains(name)) return std::nullopt;
    const auto [low, high] =
        std::minmax<double>({static_cast<double>(size), static_cast<double>(b.at(name))});
    if (low == high) continue;
    if (low <= 0 || high > low * kFarthestRatio) return std::nullopt;
    distance += std::log(high / low);
  }
  return a.size() == b.size() ? std::optional(distance) : std::nullopt;
}

std::optional<Match> match_in(llvm::StringRef line, const TuningKey& key) try {
  const std::string_view text = line.split(' ').second;
  if (line != with_checksum(text)) return std::nullopt;
  const json entry = json::parse(text);
  TuningKey nearby = key;
  nearby.fixed.sizes = entry.at("key").at("sizes").get<Sizes>();
  const auto distance = distance_between(key.fixed.sizes, nearby.fixed.sizes);
  if (!distance || entry.at("key") != to_json(nearby)) return std::nullopt;
  return Match{*distance, entry.at("choice").get<WrittenChoice>()};
} catch (const json::exception&) {
  return std::nullopt;
}

}  // namespace

TuningStore TuningStore::of_user() {
  const fs::path data = user_folder("XDG_DATA_HOME", ".local/share");
  if (!data.is_absolute()) throw UserError("neither XDG_DATA_HOME nor HOME is an absolute path");
  return TuningStore(data / "tile/tuning.txt");
}

std::optional<WrittenChoice> TuningStore::find(const TuningKey& key) const {
  if (std::error_code error; fs::status(path_, error).type() == fs::file_type::not_found)
    return std::nullopt;
  const std::string text = read_file(path_);
  refuse_newer_version(text, path_);
  std::optional<Match> nearest;
  for (const llvm::StringRef line : llvm::split(text, '\n')) {
    if (!line.contains(key.source)) continue;  // Spares parsing those of other programs.
    auto match = match_in(line.rtrim('\r'), key);
    if (match && (!nearest || match->distance <= nearest->distance)) nearest = std::move(match);
  }
  return nearest ? std::optional(nearest->choice) : std::nullopt;
}

void TuningStore::add(const TuningKey& key, const WrittenChoice& choice) const {
  std::error_code reported_by_the_open;
  fs::create_directories(fs::path(path_).parent_path(), reported_by_the_open);
  LockedFile file(path_);
  const std::string old = file.read();
  refuse_newer_version(old, path_);
  const json entry{{"key", to_json(key)}, {"choice", choice}};
  // The newline before the entry parts it from a line that was cut short.
  file.append(
      fmt::format("{}\n{}\n", old.empty() ? fmt::format("{}{}\n", kSignature, kVersion) : "",
                  with_checksum(entry.dump(-1, ' ', true, json::error_handler_t::replace))));
}

}  // namespace tile
