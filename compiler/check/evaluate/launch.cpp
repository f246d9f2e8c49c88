// `launch k(...)`: the kernel is checked on its own, with the compile-time parameters that the
// launch gives, and the pipeline gets one op that names it.
#include <algorithm>

#include "compiler/check/auto_sizes.h"
#include "compiler/check/evaluate/constraints.h"
#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/program/struct_parameters.h"
#include "compiler/check/signature.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/views.h"
#include "compiler/check/whole_kernel.h"
#include "runtime/launch/arguments.h"

namespace tile::check {
namespace {

size_t count_launched(const ir::Kernel& kernel) {
  size_t count = kernel.launched.size();
  for (const auto& callee : kernel.launched) count += count_launched(*callee);
  return count;
}

void check_launch_depth(const Evaluator& evaluator) {
  int depth = 0;
  for (const Frame* frame = &evaluator.frame(); frame; frame = frame->caller)
    depth += frame->function && frame->function->kind == ast::Function::Kind::pipeline ? 1 : 0;
  if (depth <= kMaxLaunchDepth) return;
  throw LimitReached{
      error("recursion-too-deep", evaluator.out.span,
            "pipelines launch each other more than {} deep", kMaxLaunchDepth)
          .note("a recursion must end on a compile-time value; at run time, use a loop")};
}

void check_auto_depth(const Evaluator& evaluator, const Definition& callee) {
  const auto has_auto = [](const ast::Function* function, const Module* module) {
    return function && std::ranges::any_of(function->generics, [&](const ast::Generic& generic) {
             return is_auto(generic, *module);
           });
  };
  int depth = has_auto(callee.function, callee.module) ? 1 : 0;
  for (const Frame* frame = &evaluator.frame(); frame; frame = frame->caller)
    depth += has_auto(frame->function, frame->module) ? 1 : 0;
  if (depth <= kMaxAutoDepth) return;
  throw LimitReached{error("bad-auto", evaluator.out.span,
                           "launches with `auto` sizes are nested more than {} deep", kMaxAutoDepth)
                         .note("give the pipelines' own sizes a number")};
}

bool same_values(const GivenGenerics& a, const GivenGenerics& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    bool same = x.first == y.first;
    const auto compare = [&](const Number& p, const Number& q, Role) {
      same &= p == q && p.is_untyped() == q.is_untyped();
      // Two that are equal as f32s may give an f64 different digits.
      same &= !is_float(p.type()) || p.recipe() == q.recipe();
      return p;
    };
    return zip(x.second, y.second, compare) && same;
  });
}

// The pipeline's scalars that lambdas capture. They become more parameters of the kernel.
class Captures {
 public:
  Captures(Emitter& callee, size_t declared) : callee_(callee), declared_(declared) {}

  // As the kernel sees it.
  Value import(const Value& value, std::string_view name = {}) {
    if (const auto* function = value.as<Function>()) {
      Function result = *function;
      for (Function::Capture& capture : result.captures)
        capture.value = import(capture.value, capture.name.text());
      return result;
    }
    if (as_aggregate(value)) {
      return each_member({value, callee_.span},
                         [&](const Operand& member, size_t) { return import(member.value, name); });
    }
    if (value.is<View>()) {
      throw error("captured-tensor", callee_.span,
                  "a kernel can take a tensor only as a parameter, but a lambda captures `{}`",
                  name);
    }
    return transform(value, [&](const Number& number, Role) -> Number {
      if (number.is_known()) return number;
      parameters.push_back({std::string(name), number.type()});
      given.push_back(number.without_recipe());
      const Number argument = callee_.value(ir::OpKind::Argument, {}, {number.type()},
                                            static_cast<int>(declared_ + given.size() - 1));
      callee_.note_literals(number, argument.run_time());
      return argument;
    });
  }

  std::vector<Parameter> parameters;
  Numbers given;

 private:
  Emitter& callee_;
  size_t declared_;
};

void expect_compile_time(const Emitter& out, const Operand& operand, std::string_view name) {
  if (const Aggregate* aggregate = as_aggregate(operand.value)) {
    for (const Value& member : aggregate->members)
      expect_compile_time(out, {member, operand.span}, name);
    return;
  }
  const std::string what = fmt::format("the compile-time parameter `{}`", name);
  if (operand.as<View>()) throw wrong_kind(out, operand, what, "a type, a constant or a function");
  const ir::Values parts = operand.as<Function>() ? ir::Values() : run_time_parts(operand.value);
  if (!parts.empty()) throw not_compile_time(out, parts[0], operand.span, what);
}

// A result of one number is as often declared `[1]` as `[]`.
Value as_element(const Value& value) {
  const auto* view = value.as<View>();
  if (!view || view->is_window() || view->axes.size() != 1 ||
      view->axes[0].extent.known_integer() != 1)
    return value;
  View element = *view;
  element.axes.clear();
  pick(element, view->axes[0], Scalar{view->axes[0].extent.type(), 0});
  return element;
}

class LaunchSite {
 public:
  LaunchSite(Evaluator& evaluator, Definition definition, Arguments arguments)
      : evaluator_(evaluator),
        out_(evaluator.out),
        definition_(definition),
        source_(*definition.function) {
    take_sizes(arguments);
    operands_ =
        match_arguments(source_, expand_struct_arguments(out_, source_, arguments), out_.span);
    infer_generics();
  }

  const GivenGenerics& generics() const { return generics_; }

  // Null if it has reported an error.
  std::shared_ptr<const ir::Kernel> check_callee() {
    const auto is_fixed = [&](std::string_view name) { return generics_.contains(name); };
    const auto steps = out_.steps;
    const auto check_once = [&](const GivenGenerics& sizes,
                                Diagnostics& diagnostics) -> std::optional<ir::Kernel> {
      out_.steps = steps;
      return check_with(sizes, diagnostics);
    };
    auto callee = check_with_auto_sizes(definition_, is_fixed, !out_.differentiated, check_once,
                                        out_.diagnostics);
    return callee ? std::make_shared<const ir::Kernel>(std::move(*callee)) : nullptr;
  }

  // After check_callee: whether that serves only this launch.
  bool relies_on_sizes() const { return relies_on_sizes_; }

  bool has_captures() const {
    return std::ranges::any_of(
        generics_, [](const auto& generic) { return !run_time_parts(generic.second).empty(); });
  }

  void emit(int index) {
    const ir::Kernel& callee = *out_.kernel.launched[index];
    check_arguments(callee);
    ir::Callee attribute{index, std::vector(callee.parameters.size(), -1)};
    Numbers numbers;
    for (size_t i = 0; i < source_.parameters.size(); ++i) {
      const Restore span(out_.span, operands_[i].span);
      if (const auto* view = operands_[i].as<View>()) {
        attribute.buffers[i] = view->buffer;
        std::ranges::copy(launch_operands(out_, with_leading_axes_merged(i, *view)),
                          std::back_inserter(numbers));
      } else if (operands_[i].as<None>()) {
        numbers.push_back(Number::boolean(false));
      } else {
        numbers.push_back(
            coerce(out_, *operands_[i].as<Number>(), callee.parameters[i].type, out_.span));
      }
    }
    numbers.insert(numbers.end(), captured_.begin(), captured_.end());
    for (const std::string& name : callee.sizes) numbers.push_back(size_named(name));
    out_.add(ir::OpKind::Launch, numbers, {}, std::move(attribute));
  }

 private:
  std::optional<ir::Kernel> check_with(GivenGenerics given, Diagnostics& diagnostics) {
    ir::Kernel callee{.name = std::string(source_.name.text),
                      .span = definition_.module->is_library ? out_.span : source_.name.span,
                      .is_pipeline = source_.kind == ast::Function::Kind::pipeline};
    Emitter out(callee, diagnostics);
    out.span = out_.span;
    out.steps = out_.steps;
    out.differentiated = out_.differentiated;
    out.checks_indices = out_.checks_indices;
    out.known_sizes = known_sizes();
    Captures captures(out, source_.parameters.size());
    for (const auto& [name, value] : generics_) given.emplace(name, captures.import(value));
    captured_ = captures.given;

    Frame frame{definition_.module, &source_, !callee.is_pipeline, &evaluator_.frame(), out_.span};
    Evaluator evaluator(out, frame);
    const bool is_declared = declare_signature(evaluator, nullptr, {}, given);
    if (is_declared) {
      std::ranges::copy(captures.parameters, std::back_inserter(callee.parameters));
      check_arguments(callee);
      evaluator.run(source_.body.statements);
    }
    out_.steps = out.steps;
    if (!is_declared || frame.failed || !check_whole_kernel(out)) return std::nullopt;
    relies_on_sizes_ = out.relies_on_known_sizes;
    out_.relies_on_known_sizes |= relies_on_sizes_;
    return callee;
  }

  // Those of the callee that are a constant here, or a known size.
  std::map<std::string, int64_t> known_sizes() const {
    std::map<std::string, int64_t> known;
    for (size_t i = 0; out_.differentiated && i < source_.parameters.size(); ++i) {
      const auto* view = operands_[i].as<View>();
      const auto& type = source_.parameters[i].type;
      if (!view || !type || !type->shape) continue;
      for (size_t back = 1; back + (type->has_leading_axes ? 1 : 0) <= type->shape->size();
           ++back) {
        const std::string name(type->shape->end()[-static_cast<ptrdiff_t>(back)]->span.text());
        const Number& extent = view->axes[view->axes.size() - back].extent;
        const auto outer = is_size(extent)
                               ? out_.known_sizes.find(
                                     out_.kernel.sizes[extent.run_time()->definition->get<int>()])
                               : out_.known_sizes.end();
        if (extent.is_known()) known.emplace(name, *extent.known_integer());
        if (outer != out_.known_sizes.end()) known.emplace(name, outer->second);
      }
    }
    return known;
  }

  View with_leading_axes_merged(size_t index, const View& view) {
    const ast::Type& type = *source_.parameters[index].type;
    if (!type.has_leading_axes) return view;
    Numbers extents = view.extents();
    const auto rest = extents.end() - (std::ssize(*type.shape) - 1);
    const Numbers leading(extents.begin(), rest);
    const Numbers& first =
        leading_shapes_.try_emplace(type.shape->front()->span.text(), leading).first->second;
    const std::string differs = "this tensor's leading axes differ from those of an earlier one";
    out_.require(Number::boolean(first.size() == leading.size()), "bad-leading-axes", differs);
    if (leading.size() == 1) return view;
    Number count = Scalar::from_int(ScalarType::I64, 1);
    for (size_t axis = 0; axis < leading.size(); ++axis) {
      if (!same_extent(first[axis], leading[axis]))
        out_.require(compute(out_, ScalarOp::Eq, {first[axis], leading[axis]}), "bad-leading-axes",
                     differs);
      count = compute(out_, ScalarOp::Mul, {count, cast(out_, leading[axis], ScalarType::I64)});
    }
    extents.insert(extents.erase(extents.begin(), rest), expect_extent(out_, {count, out_.span}));
    return reshape(out_, view, extents);
  }

  // In the callee's own scope, which decides whether a name in a shape is a size.
  Inference inference() const {
    Frame frame{definition_.module, &source_};
    return {Evaluator(out_, frame), source_};
  }

  void take_sizes(Arguments& arguments) {
    const Inference names = inference();
    std::erase_if(arguments, [&](const Argument& argument) {
      return std::ranges::count(names.sizes(), argument.name.text, &Span::text) > 0 &&
             sizes_.emplace(argument.name.text, argument.operand).second;
    });
  }

  Number size_named(std::string_view name) {
    if (!sizes_.contains(name)) return Scalar::from_int(ScalarType::I64, kUnknownSize);
    const Operand& size = sizes_.at(name);
    const Number wide = saturate(out_, expect_integer(out_, size, "a size"), ScalarType::I64);
    const Restore span(out_.span, size.span);
    out_.require(compute(out_, ScalarOp::Ge, {wide, Number::integer(0)}), "bad-extent",
                 "a size cannot be negative");
    return wide;
  }

  void infer_generics() {
    Inference inferred = inference();
    for (size_t i = 0; i < source_.parameters.size(); ++i) {
      const auto& type = source_.parameters[i].type;
      if (is_optional(source_.parameters[i]) &&
          (!operands_[i].is_given() || operands_[i].as<None>())) {
        operands_[i].value = None{};
        generics_.emplace(source_.parameters[i].pattern.name(), None{});
        continue;
      }
      if (!type || !operands_[i].is_given()) continue;
      if (type->shape && type->shape->empty()) operands_[i].value = as_element(operands_[i].value);
      if (!is_same_kind(*type, operands_[i].value)) throw mismatch(i, type->span.text());
      inferred.learn(*type, operands_[i].value);
    }
    for (size_t i = 0; i < source_.generics.size(); ++i) {
      const ast::Generic& generic = source_.generics[i];
      const std::string_view name = generic.name.text;
      Operand given = operands_[source_.parameters.size() + i];
      if (!given.is_given()) given.value = inferred.find(generic).value_or(Absent{});
      if (given.is_given()) {
        expect_compile_time(out_, given, name);
        check_constraint(out_, generic, *definition_.module, given);
        generics_.emplace(name, given.value);
      } else if (!generic.default_value) {
        throw error("cannot-infer", out_.span, "the arguments do not tell what `{}` is", name)
            .note(fmt::format("give it by name: `launch {}(..., {} = ...)`", source_.name.text,
                              name));
      }
    }
  }

  void check_arguments(const ir::Kernel& callee) const {
    for (size_t i = 0; i < source_.parameters.size(); ++i) {
      const Parameter& parameter = callee.parameters[i];
      const auto* view = operands_[i].as<View>();
      if (view && view->element != parameter.type) throw mismatch(i, declared_type(parameter));
      if (view && parameter.permission != Permission::Read)
        check_writable(*view, operands_[i].span);
    }
  }

  CompileError mismatch(size_t index, std::string_view wanted) const {
    const Operand& operand = operands_[index];
    CompileError failure =
        error("argument-type", operand.span, "parameter `{}` of `{}` wants `{}`, but this is {}",
              source_.parameters[index].pattern.name(), source_.name.text, wanted,
              out_.describe(operand.value));
    const auto* view = operand.as<View>();
    if (view && view->is_window()) failure.note("a part of a tensor is written `x[start:stop]`");
    if (view && view->axes.empty() && !wanted.ends_with(']'))
      failure.note(
          "a pipeline never reads the device's memory: let the kernel take a `tensor<...>[]`");
    return failure;
  }

  Evaluator& evaluator_;
  Emitter& out_;
  Definition definition_;
  const ast::Function& source_;
  Operands operands_;  // For its parameters, then its compile-time ones.
  std::map<std::string_view, Operand> sizes_;
  GivenGenerics generics_;
  Numbers captured_;
  bool relies_on_sizes_ = false;
  std::map<std::string_view, Numbers> leading_shapes_;
};

}  // namespace

Definition Evaluator::find_kernel(const ast::Name& name) const {
  const Module& module = *frame_->module;
  const auto found = module.visible_kernels.find(name.text);
  if (found == module.visible_kernels.end()) {
    CompileError failure =
        error("unknown-kernel", at(name.span), "there is no kernel or pipeline `{}`", name.text);
    std::vector<std::string_view> names;
    for (const auto& [other, symbol] : module.visible_kernels) names.push_back(other);
    if (module.visible.contains(name.text)) throw failure.note("a `fn` is called without `launch`");
    if (!suggest(failure, name.text, names) && name.text.starts_with("device_"))
      failure.note("the device-wide algorithms need `import algorithms;`");
    throw CompileError(failure);
  }
  check_unambiguous(found->second, name);
  return found->second.overloads.front();
}

void Evaluator::execute(const ast::Launch& node) {
  if (!out.kernel.is_pipeline || out.body == Emitter::Body::Signature) {
    throw error("launch-outside-pipeline", out.span, "only a pipeline can launch")
        .note("write `pipeline name(...) { launch ...; }` around the kernels");
  }
  out.need_run_time();
  check_launch_depth(*this);
  const Definition definition = find_kernel(node.callee);
  check_auto_depth(*this, definition);
  Arguments arguments;
  for (const ast::Argument& argument : node.arguments)
    arguments.push_back({{argument.name.text, at(argument.name.span)}, place(*argument.value)});
  LaunchSite site(*this, definition, std::move(arguments));

  const auto known = std::ranges::find_if(launched_, [&](const Launched& other) {
    return other.source == definition.function && !site.has_captures() &&
           same_values(other.generics, site.generics());
  });
  const auto index = static_cast<int>(known - launched_.begin());
  if (known == launched_.end()) {
    const auto callee = site.check_callee();
    if (!callee) throw AlreadyReported{};
    out.kernel.launched.push_back(callee);
    launched_.push_back({site.relies_on_sizes() ? nullptr : definition.function, site.generics()});
  }
  if (count_launched(out.kernel) > kMaxLaunchedKernels) {
    throw LimitReached{error("too-many-kernels", out.span,
                             "a pipeline may launch at most {} different kernels",
                             kMaxLaunchedKernels)
                           .note("each new value of a compile-time parameter makes another")};
  }
  site.emit(index);
}

}  // namespace tile::check
