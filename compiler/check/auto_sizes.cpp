#include "compiler/check/auto_sizes.h"

#include <algorithm>
#include <array>
#include <set>

#include "compiler/analysis/resources.h"
#include "compiler/arch/arch.h"
#include "compiler/arch/product_tiles.h"
#include "compiler/check/limits.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

using Sizes = std::vector<int64_t>;  // One for each `auto` parameter.

// What a parameter is to the kernel's products.
enum class Role : uint8_t { Rows, Columns, Depth, None };

// In a kernel without products, the sizes together make a tile of one of these many elements.
constexpr std::array<int64_t, 3> kPlainTiles{4096, 1024, 256};
constexpr std::array<int64_t, 6> kFirstGuesses{64, 128, 32, 256, 16, 1024};
constexpr int64_t kLeastSize = 16;

std::vector<Shape> product_shapes(const ir::Kernel& kernel) {
  std::vector<Shape> shapes;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.kind != ir::OpKind::Matmul) return;
    const ir::Type& a = ir::MatmulOp(op).a()->type;
    shapes.push_back({a.shape[0], op.result()->type.shape[1], a.shape[1], byte_size(a.element)});
  });
  return shapes;
}

class Search {
 public:
  Search(std::vector<std::string_view> names, const KernelChecker& check)
      : names_(std::move(names)), check_(check) {}

  std::optional<ir::Kernel> run(bool wants_candidates, Diagnostics& diagnostics) {
    std::optional<ir::Kernel> first;
    Sizes guess;
    for (const int64_t size : kFirstGuesses) {
      if (!first) first = attempt(guess = Sizes(names_.size(), size));
    }
    const bool has_products = first && ir::contains(first->body, ir::OpKind::Matmul);
    std::vector<Sizes> all = has_products ? product_sizes_from(guess, *first) : plain_sizes();
    if (first) all.push_back(guess);

    std::optional<Sizes> usual;
    std::vector<std::shared_ptr<const ir::Kernel>> candidates;
    std::set<Sizes> seen;
    for (const Sizes& sizes : all) {
      std::optional<ir::Kernel> kernel = seen.insert(sizes).second ? attempt(sizes) : std::nullopt;
      if (!kernel) continue;
      if (!usual &&
          (products_fit(*kernel, 2, default_arch().shared_bytes) || sizes == all.back())) {
        usual = sizes;
        if (!wants_candidates) break;
      } else {
        candidates.push_back(std::make_shared<const ir::Kernel>(std::move(*kernel)));
      }
    }
    // Only this one's errors and warnings are shown.
    std::optional<ir::Kernel> kernel =
        with(usual.value_or(first ? guess : Sizes(names_.size(), kFirstGuesses[0])), diagnostics);
    if (kernel && wants_candidates) kernel->candidates = std::move(candidates);
    return kernel;
  }

 private:
  std::optional<ir::Kernel> with(const Sizes& sizes, Diagnostics& diagnostics) const {
    GivenGenerics given;
    for (size_t i = 0; i < names_.size(); ++i) given.emplace(names_[i], Number::integer(sizes[i]));
    std::optional<ir::Kernel> kernel = check_(given, diagnostics);
    for (size_t i = 0; kernel && i < names_.size(); ++i)
      kernel->auto_values.emplace_back(names_[i], sizes[i]);
    return kernel;
  }

  std::optional<ir::Kernel> attempt(const Sizes& sizes) {
    if (is_too_slow_) return std::nullopt;
    Diagnostics unseen;
    std::optional<ir::Kernel> kernel = with(sizes, unseen);
    is_too_slow_ = std::ranges::count(unseen.all(), "evaluation-too-long", &Diagnostic::name) > 0;
    return unseen.has_errors() ? std::nullopt : std::move(kernel);
  }

  // A role shows in what grows when the parameter does.
  Role role_of(size_t parameter, Sizes sizes, const std::vector<Shape>& before) {
    sizes[parameter] *= 2;
    const std::optional<ir::Kernel> grown = attempt(sizes);
    const std::vector<Shape> after = grown ? product_shapes(*grown) : before;
    for (const Role role : {Role::Rows, Role::Columns, Role::Depth}) {
      const auto along = [&](const Shape& shape) { return shape[static_cast<size_t>(role)]; };
      if (after.size() == before.size() && !std::ranges::equal(before, after, {}, along, along))
        return role;
    }
    return Role::None;
  }

  std::vector<Sizes> product_sizes_from(const Sizes& guess, const ir::Kernel& first) {
    const std::vector<Shape> shapes = product_shapes(first);
    std::vector<Sizes> all(kProductTiles.size(), guess);
    for (size_t parameter = 0; parameter < names_.size(); ++parameter) {
      const Role role = role_of(parameter, guess, shapes);
      for (size_t i = 0; role != Role::None && i < all.size(); ++i) {
        const int64_t size = kProductTiles[i][static_cast<size_t>(role)];
        all[i][parameter] =
            std::max(role == Role::Depth ? size / shapes[0].back() : size, kLeastSize);
      }
    }
    return all;
  }

  // As square as can be, and with the last size as long as can be.
  std::vector<Sizes> plain_sizes() const {
    std::vector<Sizes> all;
    for (const bool is_square : {true, false}) {
      for (const int64_t elements : kPlainTiles) {
        Sizes& sizes = all.emplace_back(names_.size(), kLeastSize);
        for (size_t turn = 0; element_count(sizes) < elements; ++turn)
          sizes.rbegin()[is_square ? turn % sizes.size() : 0] *= 2;
      }
    }
    return all;
  }

  std::vector<std::string_view> names_;
  const KernelChecker& check_;
  bool is_too_slow_ = false;  // An attempt ran out of steps, which takes seconds each time.
};

}  // namespace

bool is_auto(const ast::Generic& generic, const Module& module) {
  const auto* name = generic.default_value ? generic.default_value->as<ast::Name>() : nullptr;
  return name && name->text == "auto" && !module.visible.contains("auto");
}

std::optional<ir::Kernel> check_with_auto_sizes(
    const Definition& kernel, const std::function<bool(std::string_view)>& is_fixed,
    bool wants_candidates, const KernelChecker& check, Diagnostics& diagnostics) {
  std::vector<std::string_view> names;
  for (const ast::Generic& generic : kernel.function->generics) {
    if (is_auto(generic, *kernel.module) && !is_fixed(generic.name.text) &&
        names.size() < kMaxAutoSizes)
      names.push_back(generic.name.text);
  }
  if (names.empty()) return check({}, diagnostics);
  return Search(names, check)
      .run(wants_candidates && kernel.function->kind == ast::Function::Kind::kernel, diagnostics);
}

}  // namespace tile::check
