#include "compiler/driver/tuner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SHA256.h>

#include <algorithm>
#include <array>

namespace tile {
namespace {

// The errors that other candidates may well avoid.
constexpr auto kObstacles =
    std::to_array<std::string_view>({"require-failed", "shared-memory-full", "tile-too-large",
                                     "kernel-too-large", "bad-thread-count"});

std::string digest_of(const Program& program) {
  llvm::SHA256 hash;
  for (const std::string_view text : source_texts(program))
    hash.update(fmt::format("{}\n{}", text.size(), text));
  return llvm::toHex(hash.final(), true);
}

const std::string& candidate_of(const Tunable& tunable, const Choice& choice) {
  const auto found = choice.find(tunable.name);
  return tunable.candidates.at(found == choice.end() ? 0 : found->second);
}

std::string size_in(const Choice& choice, const std::string& name) {
  return choice.contains(name) ? std::to_string(choice.at(name)) : "auto";
}

// The kernel promises to be right for any that the compiler might pick.
std::optional<size_t> read_auto_size(llvm::StringRef text) {
  constexpr size_t kMultiple = 16;
  constexpr size_t kLargest = 4096;
  size_t size = 0;
  return !text.getAsInteger(10, size) && size > 0 && size <= kLargest && size % kMultiple == 0
             ? std::optional(size)
             : std::nullopt;
}

void count_skip(std::vector<TuningResult::Skipped>& skipped, const Remark& obstacle,
                const Choice& choice) {
  const auto same = std::ranges::find_if(skipped, [&](const TuningResult::Skipped& earlier) {
    return earlier.obstacle.location == obstacle.location &&
           (!obstacle.location.empty() || earlier.obstacle.message == obstacle.message);
  });
  if (same == skipped.end()) {
    skipped.push_back({obstacle, choice, 1});
  } else {
    ++same->count;
  }
}

}  // namespace

Tuner::Tuner(const Compilation& compilation, const std::string& kernel, Bindings bindings,
             const std::map<std::string, int64_t>& integers, std::string device)
    : compilation_(compilation),
      bindings_(std::move(bindings)),
      tunables_(tunables(compilation.program(), kernel, bindings_)),
      auto_sizes_(auto_sizes(compilation.program(), kernel, bindings_)),
      key_{std::move(device), digest_of(compilation.program()), kernel,
           fixed_values(compilation.program(), kernel, bindings_, integers)} {}

Bindings Tuner::bindings_for(Choice choice) const {
  Bindings bindings = bindings_;
  bindings.choice = std::move(choice);
  return bindings;
}

std::string Tuner::describe(const Choice& choice) const {
  std::vector<std::string> parts;
  for (const std::string& name : auto_sizes_)
    parts.push_back(fmt::format("{}={}", name, size_in(choice, name)));
  for (const Tunable& tunable : tunables_)
    parts.push_back(fmt::format("{}={}", tunable.name, candidate_of(tunable, choice)));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::vector<Choice> Tuner::combinations(std::vector<Choice> auto_sizes) const {
  std::vector<Choice> all = std::move(auto_sizes);
  for (const Tunable& tunable : tunables_) {
    if (all.size() * tunable.candidates.size() > kMaxCombinations) {
      throw UserError(fmt::format(
          "kernel `{}` has more than {} combinations to tune: list fewer candidates, or fix some "
          "parameters with -D",
          key_.kernel, kMaxCombinations));
    }
    std::vector<Choice> longer;
    for (const Choice& start : all) {
      for (size_t i = 0; i < tunable.candidates.size(); ++i)
        longer.emplace_back(start)[tunable.name] = i;
    }
    all = std::move(longer);
  }
  return all;
}

std::optional<Remark> Tuner::try_to_prepare(const Choice& choice, const Prepare& prepare,
                                            bool show_warnings) const {
  std::vector<Diagnostic> said;
  Compilation attempt = compilation_.fork([&](const Diagnostic& next) { said.push_back(next); });
  try {
    prepare(attempt, bindings_for(choice));
  } catch (const UserError& error) {
    return error.faults().front().remark;
  } catch (const CompilationFailed&) {
    // The later errors may follow from the first: checking goes on past a failed `require`.
    Diagnostic& first = *std::ranges::find(said, Severity::error, &Diagnostic::severity);
    if (std::ranges::count(kObstacles, first.name) > 0)
      return Remark{first.span.location(), first.message};
    first.notes.push_back({{}, "with " + describe(choice)});
    for (const Diagnostic& diagnostic : said) compilation_.show(diagnostic);
    throw;
  }
  if (show_warnings) {
    for (const Diagnostic& diagnostic : said) compilation_.show(diagnostic);
  }
  return std::nullopt;
}

void Tuner::try_combination(const Choice& choice, const Trials& trials, TuningResult& result) const
    try {
  if (const auto obstacle = try_to_prepare(choice, trials.prepare, false))
    return count_skip(result.skipped, *obstacle, choice);
  const double seconds = trials.time();
  ++result.timed;
  if (result.winner && result.seconds <= seconds) return;
  result.winner = choice;
  result.seconds = seconds;
} catch (const UserError& error) {
  std::vector<Fault> faults = error.faults();
  faults.front().notes.push_back({"", "with " + describe(choice)});
  throw UserError(std::move(faults));
}

TuningResult Tuner::search(const Trials& trials) const {
  const std::vector<Choice> all = combinations(trials.auto_sizes);
  TuningResult result;
  for (size_t done = 0; done < all.size(); ++done) {
    trials.progress(done, all.size());
    try_combination(all[done], trials, result);
  }
  return result;
}

std::optional<Choice> Tuner::recall(const TuningStore& store) const {
  const std::optional<WrittenChoice> written = store.find(key_);
  if (!written) return std::nullopt;
  // The file only ever picks among the source's own candidates.
  Choice choice;
  for (const std::string& name : auto_sizes_) {
    if (const auto size =
            written->contains(name) ? read_auto_size(written->at(name)) : std::nullopt)
      choice[name] = *size;
  }
  for (const Tunable& tunable : tunables_) {
    if (!written->contains(tunable.name)) return std::nullopt;
    const auto found = std::ranges::find(tunable.candidates, written->at(tunable.name));
    if (found == tunable.candidates.end()) return std::nullopt;
    choice[tunable.name] = found - tunable.candidates.begin();
  }
  return choice;
}

WrittenChoice Tuner::written(const Choice& choice) const {
  WrittenChoice texts;
  for (const Tunable& tunable : tunables_) texts[tunable.name] = candidate_of(tunable, choice);
  for (const std::string& name : auto_sizes_) texts[name] = size_in(choice, name);
  return texts;
}

void Tuner::remember(const TuningStore& store, const Choice& choice) const {
  store.add(key_, written(choice));
}

}  // namespace tile
