// What `tune(...)` and `hint(...)` give the checker's callers.
#include <gmock/gmock.h>

#include "compiler/check/check.h"

namespace tile {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::FieldsAre;

class Tunables : public testing::Test {
 protected:
  ir::Hints hints(const Bindings& bindings) {
    return check_kernel(*program, "k", bindings, diagnostics).value().hints;
  }

  Diagnostics diagnostics;
  std::shared_ptr<Program> program = load_program_text("a.tile", R"(
    kernel k<T = tune(f32, f16), S = tune(3, 2 + 2), U = 1>(x: tensor<T>[N], y: tensor<f32>[S])
        blocks(1) hint(cluster = tune(0, 2), stages = S + U) {})",
                                                       {}, diagnostics);
};

TEST_F(Tunables, TakeTheirFirstCandidateUnlessAnotherIsChosen) {
  EXPECT_THAT(hints({}), FieldsAre(4, 0, 0, 0, 1));
  EXPECT_THAT(hints({.choice = {{"S", 1}}}), FieldsAre(5, 0, 0, 0, 1));
  EXPECT_THAT(hints({.choice = {{"hint.cluster", 1}}}), FieldsAre(4, 2, 0, 0, 1));
}

TEST_F(Tunables, GiveWayToDefinesAndArguments) {
  EXPECT_EQ(hints({.defines = {{"S", "15"}}, .choice = {{"S", 1}}}).stages, 16);
  EXPECT_EQ(hints({.arguments = {{"y", {.shape = {7}}}}, .choice = {{"S", 1}}}).stages, 8);
}

TEST_F(Tunables, AreListedUnlessTheyAreOverridden) {
  const auto named = [](const char* name) { return Field(&Tunable::name, name); };
  EXPECT_THAT(
      tunables(*program, "k", {}),
      ElementsAre(named("T"), FieldsAre("S", ElementsAre("3", "2 + 2")), named("hint.cluster")));
  EXPECT_THAT(tunables(*program, "k", {.defines = {{"T", "f64"}}}),
              ElementsAre(named("S"), named("hint.cluster")));
  EXPECT_THAT(
      tunables(*program, "k", {.arguments = {{"x", {.shape = {9}}}, {"y", {.shape = {7}}}}}),
      ElementsAre(named("hint.cluster")));
}

}  // namespace
}  // namespace tile
