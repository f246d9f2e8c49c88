#include "compiler/check/errors.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

namespace tile::check {
namespace {

// Edits, with a swap of neighbours as one and a change of case as none.
size_t distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) { return std::tolower(a[i]) == std::tolower(b[j]); };
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> previous(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 0; i < a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i + 1;
    for (size_t j = 0; j < b.size(); ++j) {
      row[j + 1] = std::min({previous[j + 1] + 1, row[j] + 1, previous[j] + (same(i, j) ? 0 : 1)});
      if (i > 0 && j > 0 && same(i, j - 1) && same(i - 1, j))
        row[j + 1] = std::min(row[j + 1], older[j - 1] + 1);
    }
  }
  return row.back();
}

// The candidate that `name` is most likely a slip for, or nothing.
std::string_view closest_name(std::string_view name,
                              const std::vector<std::string_view>& candidates) {
  constexpr size_t kLongest = 100;
  std::string_view best;
  size_t bound = std::min<size_t>(name.size() / 3, 3) + 1;
  for (const std::string_view candidate : candidates) {
    if (candidate == name || std::max(name.size(), candidate.size()) > kLongest) continue;
    if (const size_t edits = distance(name, candidate); edits < bound) {
      bound = edits;
      best = candidate;
    }
  }
  return best;
}

struct ForeignNames {
  std::string_view names;  // Each between spaces.
  std::string_view advice;
};

constexpr auto kForeignNames = std::to_array<ForeignNames>({
    {" program_id blockIdx threadIdx bid get_global_id ",
     "`let i = tid();` or `let (i, j) = tid();` gives the indices of the launch"},
    {" blockDim block_dim num_warps ",
     "state the thread count with `threads(128)`; `block_threads()` then gives it"},
    {" gridDim num_programs ", "the grid is what `blocks(...)` says: use the same expression"},
    {" __syncthreads __syncwarp __threadfence syncthreads barrier debug_barrier ",
     "remove it: the compiler places the barriers"},
    {" float ", "the type is called `f32`; for any float type, declare `<T: float>`"},
    {" integer ", "the usual type is called `i32`; for any integer type, declare `<I: integer>`"},
    {" float32 fp32 ", "the type is called `f32`"},
    {" double float64 fp64 ", "the type is called `f64`"},
    {" half __half float16 fp16 ", "the type is called `f16`"},
    {" bfloat16 __nv_bfloat16 ", "the type is called `bf16`"},
    {" float8_e4m3fn float8e4nv __nv_fp8_e4m3 ", "the type is called `f8e4m3`"},
    {" float8_e5m2 float8e5 __nv_fp8_e5m2 ", "the type is called `f8e5m2`"},
    {" int int32 int32_t ", "the type is called `i32`"},
    {" long int64 int64_t size_t usize ", "the type is called `i64`"},
    {" unsigned uint uint32 uint32_t ", "the type is called `u32`"},
    {" True False ", "write `true` or `false`"},
    {" INFINITY ", "write `inf`"},
    {" constexpr ", "a compile-time parameter goes in angle brackets: `kernel name<BLOCK>(...)`"},
    {" printf device_print ", "write `print(\"x =\", x);`"},
    {" static_assert ", "write `require(condition, \"message\");`"},
    {" len size numel ",
     "`shape(x)[0]` gives a length; a size named in a parameter's type, like the N of "
     "`tensor<f32>[N]`, can be used directly"},
    {" range ", "write `for i in 0..n`, or `arange(n)` for a tile"},
    {" atomicAdd atomicMax atomicMin atomicCAS atomicExch tile_atomic_add ",
     "atomics take the element itself: `atomic_add(x[i], 1)`, `atomic_max`, `atomic_cas`"},
    {" __shfl_sync __shfl_down_sync __shfl_up_sync __shfl_xor_sync ",
     "write `shuffle(x, lane)`, or let `sum` and `cumsum` work on a tile"},
    {" tile_load tile_store make_block_ptr ",
     "write `load(x[start +: 64])` and `store(y[start +: 64], t)`"},
    {" tile_map tile_sum tile_reduce tile_zeros tile_ones tile_arange tile_transpose ",
     "drop the prefix `tile_`"},
    {" fmaxf fmax fminf fmin ",
     "write `maximum(a, b)` or `minimum(a, b)`, which give NaN if either operand is NaN"},
    {" zeros_like ", "write `zeros(dtype(t), shape(t))`"},
    {" expand_dims unsqueeze None ", "`new` adds an axis: `t[:, new]`"},
    {" dot ",
     "write `sum(a * b)`; widen narrow operands first, since their products have their type"},
});

}  // namespace

std::string count_of(size_t count, std::string_view one, std::string_view many) {
  if (count == 1) return fmt::format("1 {}", one);
  return many.empty() ? fmt::format("{} {}s", count, one) : fmt::format("{} {}", count, many);
}

bool suggest(CompileError& failure, std::string_view name,
             const std::vector<std::string_view>& candidates) {
  const std::string_view closest = closest_name(name, candidates);
  if (!closest.empty()) failure.note(fmt::format("did you mean `{}`?", closest));
  return !closest.empty();
}

std::string_view advice_for_foreign_name(std::string_view name) {
  const std::string word = fmt::format(" {} ", name);
  for (const ForeignNames& entry : kForeignNames) {
    if (entry.names.find(word) != std::string_view::npos) return entry.advice;
  }
  return {};
}

}  // namespace tile::check
