#include "tools/run/tuned_kernel.h"

#include <fmt/format.h>

#include <sstream>

#include "compiler/driver/tuner.h"
#include "compiler/driver/variants.h"
#include "tools/cli/progress_bar.h"

namespace tile {
namespace {

std::string text_of(const Remark& remark) {
  return remark.location.empty() ? remark.message : remark.location + ": " + remark.message;
}

class Chooser {
 public:
  Chooser(Compilation& compilation, const std::string& kernel, const RunSetting& setting,
          const Console& console, const std::function<void(const KernelManifest&)>& check_interface)
      : compilation_(compilation),
        kernel_(kernel),
        setting_(setting),
        console_(console),
        check_interface_(check_interface),
        tuner_(compilation, kernel, bindings_of(setting), integers_among(setting.given),
               setting.device.identity()) {}

  std::unique_ptr<ReadyKernel> choose() && {
    if (!tuner_.has_choices()) {
      prepare({});
      if (setting_.options.tune) console_.note(fmt::format("`{}` has nothing to tune", kernel_));
    } else if (setting_.options.tune) {
      prepare(tune().winner.value_or(Choice()));  // The defaults fail with their own error.
    } else {
      prepare_remembered();
    }
    return std::move(ready_);
  }

  Tuning tune_alone() && {
    if (!tuner_.has_choices()) {
      prepare({});
      ready_->check_launch();
      return {};
    }
    const TuningResult result = tune();
    if (!result.winner) throw UserError({Fault{result.skipped.front().obstacle, {}}});
    return {tuner_.written(*result.winner), result.seconds, why_forgotten_};
  }

 private:
  void prepare(Compilation& compilation, const Bindings& bindings, const Console& console) {
    const Runnable runnable = check_runnable(compilation, kernel_, bindings, setting_);
    check_interface_(runnable.interface);
    ready_ = std::make_unique<ReadyKernel>(runnable, setting_, console, std::move(ready_));
  }

  void prepare(const Choice& choice) {
    ready_.reset();  // Reading the inputs again gives their notes.
    prepare(compilation_, tuner_.bindings_for(choice), console_);
  }

  Tuner::Prepare attempt(const Console& console) {
    return [this, &console](Compilation& compilation, const Bindings& bindings) {
      prepare(compilation, bindings, console);
      ready_->check_launch();
    };
  }

  // First comes the compiler's own choice, which may also split or copy as the launch suits.
  std::vector<Choice> auto_sizes_to_time(const Console& quiet) {
    constexpr size_t kBestFew = 6;
    std::vector<Choice> choices(1);
    if (!tuner_.has_auto_sizes() || tuner_.try_to_prepare({}, attempt(quiet), false))
      return choices;
    Compilation silent = compilation_.fork([](const Diagnostic&) {});
    const ir::Kernel checked = silent.check(kernel_, tuner_.bindings_for({}));
    const KernelManifest interface = silent.describe(checked);
    FormChooser forms(checked, interface, setting_.device.target(false),
                      setting_.device.processors());
    std::ranges::copy(forms.best_auto_sizes(ready_->arguments(), kBestFew),
                      std::back_inserter(choices));
    return choices;
  }

  TuningResult search() {
    std::ostringstream unheard;
    const Console quiet{console_.in, unheard, unheard};
    const auto time = [&] {
      const KernelReport report = ready_->launch();
      if (!report.faults.empty()) throw UserError(report.faults);
      return ready_->time().median_seconds;
    };
    const ProgressBar bar(console_, "tuning");
    return tuner_.search({attempt(quiet), time,
                          [&](size_t done, size_t total) { bar.show(done, total); },
                          auto_sizes_to_time(quiet)});
  }

  TuningResult tune() {
    TuningResult result = search();
    int total = result.timed;
    for (const TuningResult::Skipped& skipped : result.skipped) {
      total += skipped.count;
      console_.note(fmt::format("skipped {} ({}{}): {}", skipped.count,
                                skipped.count == 1 ? "" : "the first is ",
                                tuner_.describe(skipped.first), text_of(skipped.obstacle)));
    }
    if (!result.winner) {
      console_.note("no combination can run");
      return result;
    }
    console_.note(fmt::format("tuned `{}`: {} is fastest, at {:.4f} ms ({} of {} timed)", kernel_,
                              tuner_.describe(*result.winner), result.seconds * 1e3, result.timed,
                              total));
    try {
      tuner_.remember(TuningStore::of_user(), *result.winner);
    } catch (const UserError& error) {
      why_forgotten_ = fmt::format("this choice is not remembered: {}", error.what());
      console_.note(why_forgotten_);
    }
    return result;
  }

  std::optional<Choice> recall() const try {
    return tuner_.recall(TuningStore::of_user());
  } catch (const UserError& error) {
    console_.note(fmt::format("no remembered choice is used: {}", error.what()));
    return std::nullopt;
  }

  void prepare_remembered() {
    const std::optional<Choice> choice = recall();
    if (!choice) {
      prepare({});
      if (setting_.options.bench)
        console_.note(
            fmt::format("using the defaults {}; --tune tries the others", tuner_.describe({})));
    } else if (const auto obstacle = tuner_.try_to_prepare(*choice, attempt(console_), true)) {
      // A `require` may test a scalar, and another release may need more room.
      prepare({});
      console_.note(fmt::format("using the defaults, since the remembered {} cannot run: {}",
                                tuner_.describe(*choice), text_of(*obstacle)));
    } else if (setting_.options.bench) {
      console_.note("using the remembered " + tuner_.describe(*choice));
    }
  }

  Compilation& compilation_;
  const std::string& kernel_;
  const RunSetting& setting_;
  const Console& console_;
  const std::function<void(const KernelManifest&)>& check_interface_;
  Tuner tuner_;
  std::unique_ptr<ReadyKernel> ready_;
  std::string why_forgotten_;
};

}  // namespace

std::unique_ptr<ReadyKernel> prepare_tuned(
    Compilation& compilation, const std::string& kernel, const RunSetting& setting,
    const Console& console, const std::function<void(const KernelManifest&)>& check_interface) {
  return Chooser(compilation, kernel, setting, console, check_interface).choose();
}

Tuning tune_kernel(Compilation& compilation, const std::string& kernel, const RunSetting& setting,
                   const Console& console,
                   const std::function<void(const KernelManifest&)>& check_interface) {
  return Chooser(compilation, kernel, setting, console, check_interface).tune_alone();
}

}  // namespace tile
