// The partial evaluator: it runs what is known at compile time, inlines every call, and writes the
// rest as IR.
//
//   fn power(x, n) { var r = x; const for _ in 1..n { r *= x; } return r; }
//   y[i] = power(x[i], 3);        %0 = load ...   %1 = mul %0, %0   %2 = mul %1, %0   store ...
//
// So a function is checked once for each call, with that call's types, and not at all if it is
// never called.
#pragma once

#include "compiler/check/evaluate/arguments.h"
#include "compiler/check/evaluate/joins.h"
#include "compiler/check/values/indexing.h"

namespace tile::check {

// One call, a kernel's body, or a constant's definition.
struct Frame {
  const Module* module = nullptr;
  const ast::Function* function = nullptr;
  bool in_kernel = false;  // Whether its text lies in one.
  Frame* caller = nullptr;
  Span call;
  Scope scope;
  bool in_loop = false;
  bool has_break = false;  // Of the innermost loop.
  bool failed = false;     // One of its statements had an error.
};

class Evaluator {
 public:
  Evaluator(Emitter& out, Frame& frame) : out(out), frame_(&frame) {}

  // These throw a CompileError, or AlreadyReported.
  Value evaluate(const ast::Expr& expr, size_t names_bound = 0);
  Operand operand(const ast::Expr& expr);  // Refuses an expression that has no value.
  Operand compile_time(const ast::Expr& expr, std::string_view what);

  Value invoke(const Operand& callee, const Arguments& arguments, size_t names_bound = 0);

  // It reports each statement's error and goes on with the next.
  void run(std::span<const ast::Stmt> statements);
  // Runs the action; if it throws an error, reports that and gives false.
  bool attempt(const Action& action);
  // The same for all the work on a kernel: false if any of it had an error or reached a limit.
  bool run_to_limit(const Action& action);

  Frame& frame() const { return *frame_; }
  Scope& scope() const { return frame_->scope; }
  // The span if it is the user's, and else the user's call.
  Span at(Span span) const { return frame_->module->is_library ? out.span : span; }
  // A constant that the user's files define.
  bool is_user_constant(std::string_view name) const;
  std::vector<std::string_view> visible_names() const;
  Definition find_kernel(const ast::Name& name) const;

  Emitter& out;

 private:
  class Nested;

  // names.cpp
  Value look_up(const ast::Name& name, bool to_call);
  void check_unambiguous(const Symbol& symbol, const ast::Name& use) const;
  Value value_of(const Symbol& symbol, const ast::Name& use);
  Value constant_value(const Symbol& symbol, const ast::Name& use);
  CompileError unknown_name(const ast::Name& name) const;
  Value make_lambda(const ast::Function& lambda);

  // expressions.cpp
  Value evaluate_node(const ast::Expr& expr, size_t names_bound);
  Operand optional_operand(const ast::ExprPtr& expr);
  Value unary(const ast::Unary& node);
  Value binary(ast::Operator op, const Operand& left, const Operand& right);
  Value logical(const ast::Binary& node);
  Value tuple(const ast::Tuple& node);
  Value array(const ast::Array& node);
  Value repeat(const ast::Repeat& node);
  Subscripts subscripts(const ast::Index& node);
  Operand place(const ast::Expr& expr);
  Operand field_base(const ast::Field& node);
  Value read(const Operand& place);

  // calls.cpp
  Value call(const ast::Call& node, size_t names_bound);

  Value convert(ScalarType type, const Arguments& arguments);
  Definition resolve(const Function& function, const Arguments& arguments);
  int bind_parameters(const Function& function, const Operands& operands);
  Value inline_call(const Function& function, Definition definition, const Arguments& arguments);
  Value run_body();  // Of the current frame, whose parameters are bound.
  std::string subject(std::string_view name) const;
  void check_call_depth(const ast::Function& function) const;

  // structs.cpp
  Value make_struct();  // Of the current frame, whose parameters are bound.
  Value apply_to_structs(ast::Operator op, ScalarOp meaning, const Operands& operands);

  // assembly.cpp
  Value run_beside_assembly(const ast::Clause& clause);

  // gradient_rules.cpp
  struct Rule {
    Operand function;
    Arguments arguments = {};
    Arguments generics = {};
  };
  std::optional<Rule> find_rule();  // Of the current frame, whose parameters are bound.
  Value attach(const Rule& rule, const Value& returned);

  // statements.cpp
  void run_block(const ast::Block& block);
  void run_statement(const ast::Stmt& statement);
  void poison(const ast::Stmt& statement);
  void report(Diagnostic diagnostic);
  void execute(const ast::Binding& node);
  void execute(const ast::Evaluate& node);
  void execute(const ast::Block& node) { run_block(node); }
  void bind(const ast::Pattern& pattern, Scope::Kind kind, const Operand& operand);
  Operands members(const Operand& operand, size_t count, Span pattern) const;
  std::vector<size_t> assigned_variables(const ast::Stmt& statement) const;

  // assignments.cpp
  void execute(const ast::Assign& node);
  void assign(const ast::Expr& target, std::optional<ast::Operator> op, const Operand& value);
  void assign_part(const ast::Expr& target, std::optional<ast::Operator> op, const Operand& value);
  void write(const Operand& place, std::optional<ast::Operator> op, const Operand& value);
  size_t variable(const ast::Name& name);

  // launch.cpp
  void execute(const ast::Launch& node);

  // control_flow.cpp
  void execute(const ast::If& node);
  void execute(const ast::For& node);
  void execute(const ast::While& node);
  void execute(const ast::Break& node);
  void execute(const ast::Continue& node);
  void execute(const ast::Return& node);
  void check_in_loop(std::string_view word) const;
  Numbers loop_bounds(const ast::For& node);
  void run_iteration(const ast::For& node, const Number& index);
  void unroll(const ast::For& node, const Numbers& bounds);
  void unroll(const std::function<bool()>& iteration);
  bool try_at_compile_time(const Action& loop);

  Frame* frame_;
  const ast::Stmt* statement_ = nullptr;
  int depth_ = 0;
  int errors_ = 0;
  bool wants_constant_ = false;  // Inside a `const`, which gets all the steps that it needs.
  std::set<const ast::Stmt*> long_loops_;
  // What each of the pipeline's `launched` was checked with, so that none is compiled twice.
  struct Launched {
    const ast::Function* source;
    std::map<std::string_view, Value> generics;
  };
  std::vector<Launched> launched_;
  std::map<const ast::Constant*, std::optional<Value>> constants_;  // Empty while being evaluated.
};

// One level of the evaluator's own recursion, at a place in the source.
class Evaluator::Nested {
 public:
  Nested(Evaluator& evaluator, Span span);

 private:
  Restore<int> depth_;
  Restore<Span> span_;
};

}  // namespace tile::check
