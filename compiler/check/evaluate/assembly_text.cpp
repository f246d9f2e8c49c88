#include "compiler/check/evaluate/assembly_text.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <vector>

#include "compiler/check/errors.h"

namespace tile::check {
namespace {

// Each writes its first operand, and nothing else but the carry.
constexpr std::string_view kInstructions =
    " abs add addc and bfe bfi bfind bmsk brev clz cnot copysign cos cvt div dp2a dp4a ex2 fma fns"
    " lg2 lop3 mad mad24 madc max min mov mul mul24 neg not or popc prmt rcp rem rsqrt sad selp set"
    " setp shf shl shr sin slct sqrt sub subc szext tanh testp vabsdiff vabsdiff2 vabsdiff4 vadd"
    " vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset vset2 vset4 vshl vshr"
    " vsub vsub2 vsub4 xor ";
constexpr std::string_view kPunctuation = ",;{}@!|-+";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_in_word(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || is_digit(letter) ||
         letter == '_' || letter == '.';
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// `add` of `add.f32`, and `$1` of `$1.b0`.
std::string_view stem(std::string_view word) { return word.substr(0, word.find('.')); }

class Reader {
 public:
  Reader(std::string_view text, Span span, size_t results, size_t parameters)
      : rest_(text), span_(span), is_written_(results), operands_(results + parameters) {}

  void read() {
    for (advance(); !token_.empty(); advance()) {
      token_ == ".reg" ? declaration() : instruction();
    }
    const auto unwritten = std::ranges::find(is_written_, false);
    if (unwritten != is_written_.end())
      throw explained(refusal("nothing writes the result `${}`", unwritten - is_written_.begin()));
  }

 private:
  template <typename... Arguments>
  CompileError refusal(fmt::format_string<Arguments...> message, Arguments&&... arguments) const {
    return error("bad-assembly", span_, message, std::forward<Arguments>(arguments)...);
  }

  static CompileError explained(CompileError failure) {
    return failure.note("`$0`, `$1` and so on are the results, and then the parameters");
  }

  CompileError unexpected(std::string_view wanted) const {
    if (token_.empty()) return refusal("the text ends where it needs {}", wanted);
    return refusal("the text has `{}` where it needs {}", token_, wanted);
  }

  void advance() {
    rest_ = trimmed(rest_);
    size_t length = std::min<size_t>(rest_.size(), 1);
    if (length > 0 && (is_in_word(rest_[0]) || rest_[0] == '$')) {
      while (length < rest_.size() && is_in_word(rest_[length])) ++length;
      // LLVM would paste the register's name into the word.
      if (rest_.substr(length).starts_with('$')) throw refusal("`$` can only start an operand");
    } else if (length > 0 && kPunctuation.find(rest_[0]) == std::string_view::npos) {
      const bool is_printable = rest_[0] > ' ' && rest_[0] <= '~';
      throw refusal("the text cannot have {}", is_printable
                                                   ? fmt::format("`{}`", rest_[0])
                                                   : "characters outside ASCII's letters and signs")
          .note("it has no addresses, labels, comments or special registers");
    }
    token_ = rest_.substr(0, length);
    rest_.remove_prefix(length);
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void declaration() {
    advance();
    if (!token_.starts_with('.')) throw unexpected("a type, such as `.b32`");
    advance();
    do {
      if (token_.empty() || !is_in_word(token_[0]) || is_digit(token_[0]) || stem(token_) != token_)
        throw unexpected("a register's name");
      registers_.insert(token_);
      advance();
    } while (accept(","));
    if (token_ != ";") throw unexpected("`;`");
  }

  void instruction() {
    if (accept("@")) operand(false);
    if (token_.empty() || !is_in_word(token_[0])) throw unexpected("an instruction");
    if (kInstructions.find(fmt::format(" {} ", stem(token_))) == std::string_view::npos) {
      throw refusal("`{}` is not an instruction that computes on a thread's registers", token_)
          .note(
              "memory, other threads and control flow are the compiler's to see: use Tile for "
              "them");
    }
    advance();
    operands(true);
    if (accept("|")) operand(true);
    while (accept(",")) operands(false);
    if (token_ != ";") throw unexpected("`;`");
  }

  // One, or a vector such as `{a, b}`.
  void operands(bool writes) {
    if (!accept("{")) return operand(writes);
    do operand(writes);
    while (accept(","));
    if (!accept("}")) throw unexpected("`}`");
  }

  void operand(bool writes) {
    if (!writes && !accept("!")) accept("-");
    if (token_.starts_with('$')) {
      numbered_operand(writes);
    } else if (token_.empty() || !is_in_word(token_[0])) {
      throw unexpected("an operand");
    } else if (is_digit(token_[0])) {
      const bool has_exponent = token_.ends_with('e') || token_.ends_with('E');
      if (has_exponent && (rest_.starts_with('-') || rest_.starts_with('+'))) {
        advance();
        advance();
        if (token_.empty() || !is_digit(token_[0])) throw unexpected("an exponent");
      }
    } else if (token_ != "_" && !registers_.contains(stem(token_))) {
      throw refusal("the text declares no register `{}`", token_)
          .note("declare one as in `.reg .b32 t;`");
    }
    advance();
  }

  void numbered_operand(bool writes) {
    const std::string_view digits = stem(token_).substr(1);
    size_t number = operands_;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr;
    if (end != digits.data() + digits.size() || number >= operands_)
      throw explained(
          refusal("there is no `{}`: the last operand is `${}`", token_, operands_ - 1));
    if (!writes) return;
    // Other code goes on using that register.
    if (number >= is_written_.size())
      throw explained(refusal("`{}` is a parameter, which the text cannot write", token_));
    is_written_[number] = true;
  }

  std::string_view rest_;
  std::string_view token_;
  Span span_;
  std::vector<bool> is_written_;  // For each result.
  size_t operands_;
  std::set<std::string_view> registers_;
};

}  // namespace

std::string checked_assembly(std::string_view text, Span span, size_t results, size_t parameters) {
  std::string line(text);
  std::ranges::replace_if(line, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  std::string_view inside = trimmed(line);
  // As CUDA's texts have, to hide their registers.
  if (inside.starts_with('{') && inside.ends_with('}'))
    inside = trimmed(inside.substr(1, inside.size() - 2));
  Reader(inside, span, results, parameters).read();
  return std::string(inside);
}

}  // namespace tile::check
