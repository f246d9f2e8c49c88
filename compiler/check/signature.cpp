#include "compiler/check/signature.h"

#include <algorithm>

#include "compiler/arch/arch.h"
#include "compiler/check/auto_sizes.h"
#include "compiler/check/evaluate/constraints.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/observer.h"
#include "compiler/check/program/program.h"
#include "compiler/check/program/struct_parameters.h"
#include "compiler/check/tuning.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/views.h"
#include "compiler/check/written_adjoint.h"
#include "compiler/syntax/parse.h"
#include "compiler/syntax/walk.h"

namespace tile::check {
namespace {

using ir::OpKind;

bool is_tensor(const ast::Parameter& parameter) {
  return parameter.type && parameter.type->container.text == "tensor";
}

bool is_name(const ast::ExprPtr& expr, std::string_view name) {
  return expr && expr->as<ast::Name>() && expr->as<ast::Name>()->text == name;
}

const ArgumentType* argument_for(const ast::Parameter& parameter, const Bindings& bindings) {
  const auto found = bindings.arguments.find(std::string(parameter.pattern.name()));
  return found == bindings.arguments.end() || !parameter.type ? nullptr : &found->second;
}

struct InferredType {
  ScalarType type;
  const ast::Parameter* source;
};

std::optional<InferredType> type_from_arguments(const ast::Function& kernel,
                                                const ast::Generic& generic,
                                                const Bindings& bindings) {
  // Typed-in values have no type of their own, and a float among them keeps its fraction.
  const auto rank = [](const ArgumentType* argument) {
    return !argument->flexible ? 2 : is_float(argument->element) ? 1 : 0;
  };
  const ArgumentType* best = nullptr;
  std::optional<InferredType> inferred;
  for (const ast::Parameter& parameter : kernel.parameters) {
    const ArgumentType* argument = argument_for(parameter, bindings);
    if (!argument || !is_name(parameter.type->element, generic.name.text) ||
        (best && rank(argument) <= rank(best)))
      continue;
    best = argument;
    inferred = {best->flexible ? type_for_untyped(generic, best->element) : best->element,
                &parameter};
  }
  return inferred;
}

// As the kernel sees it. Nothing if the rank is wrong.
std::optional<Shape> merged_shape(const ast::Type& type, Shape shape) {
  const size_t rank = type.shape->size();
  if (type.has_leading_axes && shape.size() + 1 >= rank) {
    const auto rest = shape.end() - static_cast<ptrdiff_t>(rank - 1);
    const int64_t count = element_count({shape.begin(), rest});
    shape.insert(shape.erase(shape.begin(), rest), count);
  }
  return shape.size() == rank ? std::optional(shape) : std::nullopt;
}

bool names_in_shape(const ast::Parameter& parameter, std::string_view name, size_t first_axis = 0) {
  bool found = false;
  for (size_t axis = first_axis;
       is_tensor(parameter) && parameter.type->shape && axis < parameter.type->shape->size();
       ++axis) {
    ast::walk(*(*parameter.type->shape)[axis], [&](const ast::Expr& expr) {
      found |= expr.as<ast::Name>() && expr.as<ast::Name>()->text == name;
    });
  }
  return found;
}

// The extent of each axis that is a name alone, in the arguments that have the right rank.
std::map<std::string, int64_t> named_extents(const ast::Function& kernel,
                                             const Bindings& bindings) {
  std::map<std::string, int64_t> extents;
  for (const ast::Parameter& parameter : kernel.parameters) {
    const ArgumentType* argument = argument_for(parameter, bindings);
    if (!argument || !parameter.type->shape) continue;
    const auto& shape = *parameter.type->shape;
    const std::optional<Shape> given = merged_shape(*parameter.type, argument->shape);
    for (size_t axis = 0; given && axis < shape.size(); ++axis) {
      if (const auto* name = shape[axis]->as<ast::Name>())
        extents.emplace(name->text, (*given)[axis]);
    }
  }
  return extents;
}

std::set<std::string_view> names_in_shapes_and_clauses(const ast::Function& kernel) {
  std::set<std::string_view> names;
  const auto add = [&](const ast::Expr& expr) {
    if (const auto* name = expr.as<ast::Name>()) names.insert(name->text);
  };
  for (const ast::Parameter& parameter : kernel.parameters) {
    if (!parameter.type || !parameter.type->shape) continue;
    for (const ast::ExprPtr& extent : *parameter.type->shape) ast::walk(*extent, add);
  }
  for (const ast::Clause& clause : kernel.clauses) {
    for (const ast::Argument& argument : clause.arguments) ast::walk(*argument.value, add);
  }
  return names;
}

class Signature {
 public:
  Signature(Evaluator& evaluator, const Program* program, const Bindings& bindings,
            const GivenGenerics& given)
      : evaluator_(evaluator),
        out_(evaluator.out),
        kernel_(evaluator.out.kernel),
        source_(*evaluator.frame().function),
        program_(program),
        bindings_(bindings),
        given_(given) {}

  bool declare() {
    const Restore body(out_.body, Emitter::Body::Signature);
    if (!evaluator_.attempt([&] { find_clauses(); })) return false;
    for (const ast::Generic& generic : source_.generics)
      declare(generic.name.span, [&] { return generic_value(generic); });
    evaluator_.attempt([&] { choose_index_type(); });
    const Inference names(evaluator_, source_);
    for (const Span size : names.sizes()) declare(size, [&] { return size_value(size); });
    // Scalars come first, so that a tensor's shape can use them.
    kernel_.parameters.resize(source_.parameters.size());
    for (const bool tensors : {false, true}) {
      for (int i = 0; i < std::ssize(source_.parameters); ++i) {
        if (is_tensor(source_.parameters[i]) == tensors)
          declare(source_.parameters[i].pattern.span, [&] { return parameter_value(i, names); });
      }
    }
    evaluator_.attempt([&] { declare_struct_parameters(source_, evaluator_.scope()); });
    if (!evaluator_.frame().failed) evaluator_.attempt([&] { declare_promises(); });
    if (clauses_.contains("hint"))
      kernel_.hints = evaluate_hints(evaluator_, *clauses_.at("hint"), bindings_);
    return (kernel_.is_pipeline || evaluator_.attempt([&] { declare_grid(); })) &&
           !evaluator_.frame().failed;
  }

 private:
  void declare(Span name, const std::function<Value()>& compute_value) {
    Value value = Poison{};
    out_.span = evaluator_.at(name);
    evaluator_.attempt([&] { value = compute_value(); });
    evaluator_.scope().declare(name, Scope::Kind::Parameter, value);
    observe(out_, name, value);
  }

  void find_clauses() {
    if (source_.result)
      throw error("kernel-returns-value", source_.result->span, "a kernel gives no value")
          .note("write results to a parameter such as `y: out tensor<f32>[N]`");
    const std::vector<std::string_view> known{"blocks", "threads", "index",
                                              "hint",   "grad",    "in_place"};
    for (const ast::Clause& clause : source_.clauses) {
      const std::string_view name = clause.name.text;
      const bool is_promise = name == "_fills" || (name == "in_place" && kernel_.is_pipeline);
      if (is_promise && evaluator_.frame().module->is_library) continue;
      if (kernel_.is_pipeline && name != "index" && name != "grad") {
        throw error("bad-clause", clause.name.span, "a pipeline has no `{}` clause", name)
            .note("it runs once, on the host; the kernels that it launches have their own clauses");
      }
      if (std::ranges::count(known, name) == 0) {
        CompileError failure = error("bad-clause", clause.name.span, "unknown clause `{}`", name);
        throw suggest(failure, name, known)
            ? failure
            : failure.note(
                  "a kernel's clauses are `blocks(...)`, "
                  "`threads(...)`, `index(...)`, `hint(...)`, `in_place(...)` and `grad NAME`");
      }
      if (!clauses_.emplace(name, &clause).second && name != "in_place")
        throw error("bad-clause", clause.name.span, "the clause `{}` is given twice", name);
      for (const ast::Argument& argument : clause.arguments) {
        if (argument.name.span && name != "hint")
          throw error("bad-clause", argument.name.span, "the arguments of `{}` have no names",
                      name);
      }
    }
    kernel_.has_blocks = clauses_.contains("blocks");
    if (!kernel_.has_blocks && !clauses_.contains("threads") && !kernel_.is_pipeline) {
      throw error("missing-launch-clause", source_.name.span,
                  "this kernel does not say how it is launched")
          .note(
              "before its body, write `threads(N)` for one thread at each of N points, or "
              "`blocks(M)` for M blocks that work on tiles");
    }
  }

  // What the author knows of the elements that are touched, where no analysis can find it out.
  void declare_promises() {
    for (const ast::Clause& clause : source_.clauses) {
      if (clause.name.text == "_fills") {
        for (const ast::Argument& tensor : clause.arguments) buffer_named(tensor).is_filled = true;
      }
      if (clause.name.text != "in_place") continue;
      if (clause.arguments.size() != 2)
        throw error("bad-clause", clause.span, "`in_place` takes the two tensors that may be one");
      kernel_.in_place.emplace_back(buffer_named(clause.arguments[0]).parameter,
                                    buffer_named(clause.arguments[1]).parameter);
    }
  }

  ir::Buffer& buffer_named(const ast::Argument& argument) {
    const Span name = argument.value->span;
    const auto found = std::ranges::find(kernel_.buffers, name.text(), &ir::Buffer::name);
    if (found == kernel_.buffers.end())
      throw error("bad-clause", name, "`{}` is not a tensor parameter", name.text());
    return *found;
  }

  Operands arguments_of(std::string_view name, size_t most) {
    const ast::Clause& clause = *clauses_.at(name);
    if (clause.arguments.empty() || clause.arguments.size() > most) {
      throw error("bad-clause", clause.span, "{}`{}` takes {}, not {}",
                  name == "threads" && kernel_.has_blocks ? "with `blocks`, " : "", name,
                  most == 1 ? "one argument" : fmt::format("1 to {} extents", most),
                  clause.arguments.size());
    }
    Operands operands;
    for (const ast::Argument& argument : clause.arguments)
      operands.push_back(evaluator_.operand(*argument.value));
    return operands;
  }

  Value generic_value(const ast::Generic& generic) {
    const std::string name(generic.name.text);
    const auto checked = [&](const Operand& operand) {
      check_constraint(out_, generic, *evaluator_.frame().module, operand);
      return operand.value;
    };
    if (given_.contains(name)) return checked({given_.at(name), out_.span});
    if (const auto define = bindings_.defines.find(name); define != bindings_.defines.end())
      return checked(defined_value(name, define->second));
    if (const auto inferred = type_from_arguments(source_, generic, bindings_)) {
      try {
        return checked({inferred->type, out_.span});
      } catch (CompileError& failure) {
        throw failure.note(inferred->source->span,
                           fmt::format("the argument `{}` is of `{}`",
                                       inferred->source->pattern.name(), name_of(inferred->type)));
      }
    }
    if (const auto value = extent_from_arguments(name)) return checked({*value, out_.span});
    if (is_auto(generic, *evaluator_.frame().module) && bindings_.choice.contains(name))
      return checked({Number::integer(static_cast<int64_t>(bindings_.choice.at(name))), out_.span});
    if (is_auto(generic, *evaluator_.frame().module))
      throw error("bad-auto", generic.name.span, "a kernel may have at most {} `auto` sizes",
                  kMaxAutoSizes);
    if (generic.default_value) {
      const Candidates candidates = evaluate_candidates(
          evaluator_, *generic.default_value, "a compile-time parameter", bindings_, name);
      std::ranges::for_each(candidates.all, checked);
      return candidates.all.at(candidates.chosen).value;
    }
    throw error("unbound-parameter", generic.name.span,
                "the compile-time parameter `{}` has no value", name)
        .note(fmt::format("give it with `-D {0}=VALUE`, or a default with `<{0} = VALUE>`", name));
  }

  Operand defined_value(const std::string& name, const std::string& text) {
    const SourceFile& source = program_->sources.emplace_back("-D " + name, text);
    std::optional<ast::File> tree = parse_entry(source, out_.diagnostics);
    if (!tree) throw AlreadyReported{};
    if (!tree->result || !tree->statements.empty() || !tree->functions.empty() ||
        !tree->constants.empty() || !tree->imports.empty()) {
      throw error("bad-define", {&source, 0, static_cast<uint32_t>(source.text.size())},
                  "the value of `{}` must be one expression", name);
    }
    return evaluator_.compile_time(*program_->defines.emplace_back(std::move(tree->result)),
                                   "a compile-time parameter");
  }

  std::optional<Value> extent_from_arguments(std::string_view name) const {
    for (const ast::Parameter& parameter : source_.parameters) {
      const ArgumentType* argument = argument_for(parameter, bindings_);
      if (!argument || !parameter.type->shape) continue;
      const auto& extents = *parameter.type->shape;
      const auto found = std::ranges::find_if(
          extents, [&](const ast::ExprPtr& extent) { return is_name(extent, name); });
      if (found == extents.end()) continue;
      if (const auto given = merged_shape(*parameter.type, argument->shape))
        return Number::integer((*given)[found - extents.begin()]);
      throw error("argument-rank", parameter.span, "parameter `{}` wants {}, but got {}{}",
                  parameter.pattern.name(), parameter.type->span.text(), name_of(argument->element),
                  shape_text(argument->shape));
    }
    return std::nullopt;
  }

  void choose_index_type() {
    if (!clauses_.contains("index")) return;
    const Operand given = arguments_of("index", 1)[0];
    const auto* type = given.as<ScalarType>();
    if (!type || (*type != ScalarType::I32 && *type != ScalarType::I64))
      throw error("bad-clause", given.span, "the index type is `i32` or `i64`");
    kernel_.index_type = *type;
  }

  bool is_absent(const ast::Parameter& parameter) const {
    const std::string name(parameter.pattern.name());
    if (!is_optional(parameter)) return false;
    if (!bindings_.defines.contains(name)) return given_.contains(name);
    if (bindings_.defines.at(name) == "none") return true;
    throw error("bad-define", parameter.span, "-D can only make the tensor `{}` `none`", name);
  }

  // Where another kernel has a compile-time parameter of that name, -D is meant for that.
  bool is_fixed_by_define(std::string_view size) const {
    return bindings_.defines.contains(std::string(size)) &&
           std::ranges::none_of(
               program_->main().tree.functions, [&](const ast::Function& function) {
                 return function.kind != ast::Function::Kind::fn &&
                        std::ranges::any_of(function.generics, [&](const ast::Generic& generic) {
                          return generic.name.text == size;
                        });
               });
  }

  Value size_value(Span span) {
    const std::string name(span.text());
    if (is_fixed_by_define(name))
      return expect_extent(out_, defined_value(name, bindings_.defines.at(name)));
    const auto tells_it = [&](const ast::Parameter& parameter) {
      return names_in_shape(parameter, name) && !is_absent(parameter);
    };
    if (std::ranges::none_of(source_.parameters, tells_it)) return out_.index(0);
    kernel_.sizes.push_back(name);
    const Number size = out_.value(OpKind::Size, {}, {kernel_.index_type},
                                   static_cast<int>(kernel_.sizes.size()) - 1);
    out_.sizes.push_back(size.run_time());
    return size;
  }

  void check_leading_axes(const ast::Type& type, const Inference& names) const {
    const Span size = type.shape->front()->span;
    if (std::ranges::count(names.sizes(), size.text(), &Span::text) == 0)
      throw error("bad-leading-axes", size, "`...` is followed by the name of a run-time size");
    for (const ast::Parameter& other : source_.parameters) {
      if (!is_tensor(other) ||
          !names_in_shape(other, size.text(), other.type->has_leading_axes ? 1 : 0))
        continue;
      throw error("bad-leading-axes", other.type->span,
                  "`{0}` stands for leading axes, so here too it must come first, as `...{0}`",
                  size.text())
          .note(size, "it is declared here");
    }
  }

  static void check_parameter(const ast::Parameter& parameter) {
    const auto refuse = [&](Span span, std::string_view problem) {
      return error("bad-kernel-parameter", span, "{}", problem);
    };
    if (!parameter.type)
      throw refuse(parameter.span, "a kernel's parameter needs a type")
          .note("for example `n: i32`, or `x: tensor<f32>[N]`");
    const ast::Type& type = *parameter.type;
    if (type.kind == ast::Type::Kind::container) check_container(type);
    if (type.kind != ast::Type::Kind::named && !is_tensor(parameter))
      throw refuse(type.span, "a kernel's parameter is a scalar or a tensor")
          .note("for example `x: tensor<f32>[N]`");
    if (is_tensor(parameter) && !type.shape)
      throw refuse(type.span, "a kernel's tensor needs a shape")
          .note("name its sizes, as in `tensor<f32>[M, N]`");
    if (is_tensor(parameter) && type.shape->size() > kMaxTensorRank)
      throw error("bad-rank", type.span, "a tensor may have at most {} axes", kMaxTensorRank);
    if (parameter.default_value && !(is_tensor(parameter) && is_optional(parameter)))
      throw refuse(parameter.default_value->span,
                   "only a compile-time parameter can have a default")
          .note(is_tensor(parameter) ? "but `= none` makes a tensor optional"
                                     : "those go in angle brackets: `kernel name<B = 128>(...)`");
    if (is_optional(parameter) && permission_of(parameter) != Permission::Read)
      throw refuse(parameter.default_value->span, "only a tensor that is read can be optional");
    if (!is_tensor(parameter) && permission_of(parameter) != Permission::Read) {
      throw error("misplaced-permission", parameter.span,
                  "a scalar parameter cannot be `out` or `mut`")
          .note(
              "one result is a tensor with no axes: `total: out tensor<f32>[]`, written as "
              "`total[] = x;`");
    }
  }

  Value parameter_value(int index, const Inference& names) {
    const ast::Parameter& source = source_.parameters[index];
    check_parameter(source);
    if (source.type->has_leading_axes) check_leading_axes(*source.type, names);
    Parameter& parameter = kernel_.parameters[index];
    if (is_absent(source)) {
      parameter = {.name = std::string(source.pattern.name()),
                   .type = ScalarType::Bool,
                   .is_optional = true};
      return None{};
    }
    parameter = {std::string(source.pattern.name()),
                 TypeMatcher(evaluator_).element_of(*source.type), is_tensor(source),
                 permission_of(source)};
    if (!parameter.is_tensor) return out_.value(OpKind::Argument, {}, {parameter.type}, index);
    parameter.is_optional = is_optional(source);
    // A pipeline's launches may read what earlier ones wrote: see check_whole_kernel.
    const bool reads_back = kernel_.is_pipeline && parameter.permission == Permission::Out;
    View view{static_cast<int>(kernel_.buffers.size()), parameter.type,
              reads_back ? Permission::Mut : parameter.permission, source.pattern.span};
    kernel_.buffers.push_back({parameter.name, parameter.type, index, {}, source.span});
    for (const ast::ExprPtr& expr : *source.type->shape) {
      for (const ast::Generic& generic : source_.generics) {
        if (!is_auto(generic, *evaluator_.frame().module) ||
            !names_in_shape(source, generic.name.text))
          continue;
        throw error("bad-auto", source.type->span,
                    "`{}` is `auto`, so no parameter's shape can depend on it", generic.name.text)
            .note("a caller must know the shape before the compiler has chosen");
      }
      const Number extent = expect_extent(out_, evaluator_.operand(*expr));
      const auto size = std::ranges::find(kernel_.sizes, expr->span.text());
      parameter.shape.push_back(
          {extent.is_known() ? to_string(extent) : std::string(expr->span.text()),
           size == kernel_.sizes.end() ? -1 : static_cast<int>(size - kernel_.sizes.begin())});
      const ir::Axes which{view.buffer, static_cast<int>(view.axes.size())};
      view.axes.push_back(
          {out_.index(0), extent, out_.value(OpKind::Stride, {}, {ScalarType::I64}, which)});
    }
    if (source.type->has_leading_axes) {
      parameter.shape[0].text = source.type->shape->front()->span.text();
      parameter.shape[0].is_leading = true;
    }
    out_.add(OpKind::Extents, view.extents(), {}, view.buffer);
    return view;
  }

  void declare_grid() {
    const std::string_view name = kernel_.has_blocks ? "blocks" : "threads";
    if (kernel_.has_blocks && clauses_.contains("threads")) {
      const Operand given = arguments_of("threads", 1)[0];
      const int64_t count = known_integer(out_, given, "a block's thread count");
      if (count < 1 || count > kMaxThreads)
        throw error("bad-thread-count", given.span, "a block has 1 to {} threads, not {}",
                    kMaxThreads, count);
      out_.stated_threads = static_cast<int>(count);
    }
    Numbers extents;
    for (const Operand& operand : arguments_of(name, kMaxGridRank))
      extents.push_back(expect_extent(out_, operand));
    out_.span = evaluator_.at(clauses_.at(name)->span);
    out_.add(OpKind::Grid, extents, {});
  }

  Evaluator& evaluator_;
  Emitter& out_;
  ir::Kernel& kernel_;
  const ast::Function& source_;
  const Program* program_;  // Null where there can be no -D.
  const Bindings& bindings_;
  const GivenGenerics& given_;
  std::map<std::string_view, const ast::Clause*> clauses_;
};

}  // namespace

FixedValues fixed_values(const ast::Function& kernel, const Bindings& bindings,
                         const std::map<std::string, int64_t>& integers) {
  FixedValues fixed{.sizes = named_extents(kernel, bindings)};
  for (const ast::Generic& generic : kernel.generics) {
    const std::string name(generic.name.text);
    const auto extent = fixed.sizes.extract(name);
    if (bindings.defines.contains(name)) {
      fixed.parameters[name] = bindings.defines.at(name);
    } else if (const auto inferred = type_from_arguments(kernel, generic, bindings)) {
      fixed.parameters[name] = name_of(inferred->type);
    } else if (extent) {
      fixed.parameters[name] = std::to_string(extent.mapped());
    }
  }
  const std::set<std::string_view> used = names_in_shapes_and_clauses(kernel);
  for (const ast::Parameter& parameter : kernel.parameters) {
    const auto define = bindings.defines.find(std::string(parameter.pattern.name()));
    if (is_optional(parameter) && define != bindings.defines.end())
      fixed.parameters.insert(*define);
  }
  for (const auto& [name, value] : integers) {
    if (used.contains(name)) fixed.sizes.emplace(name, value);
  }
  return fixed;
}

bool declare_signature(Evaluator& evaluator, const Program* program, const Bindings& bindings,
                       const GivenGenerics& given) {
  return Signature(evaluator, program, bindings, given).declare() &&
         check_written_adjoint(evaluator, program, bindings);
}

}  // namespace tile::check
