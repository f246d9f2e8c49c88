#include "compiler/syntax/format.h"

#include <algorithm>
#include <ranges>

#include "compiler/syntax/parse.h"

namespace tile {
namespace {

using Kind = Lexeme::Kind;
using Role = Lexeme::Role;

constexpr int kColumns = 120;
constexpr int kBlockIndent = 2;
constexpr int kContinuationIndent = 4;
constexpr int kDeepestAlignment = 80;
constexpr int kSpacesBeforeComment = 2;

int width_of(std::string_view text) {
  return static_cast<int>(text.size() - std::ranges::count_if(text, is_continuation_byte));
}

int spaces_between(const Lexeme& left, const Lexeme& right) {
  // Comments that were lined up stay so.
  if (right.text().starts_with("//"))
    return std::max<int>(kSpacesBeforeComment, right.span.begin - left.span.end);
  if (right.is(",") || right.is(";")) return 0;
  if (left.kind == Kind::Comment || right.kind == Kind::Comment) return 1;
  // These would become one token.
  if ((left.is("-") || left.is("|")) && right.is(left.text())) return 1;
  if (left.is("{") || right.is("}")) return left.is("{") && right.is("}") ? 0 : 1;
  if (left.opens() || right.closes()) return 0;
  if (left.is(",")) return 1;
  const auto binds_right = [](const Lexeme& mark) {
    return mark.role == Role::Prefix || mark.role == Role::OpensLambda ||
           mark.role == Role::Slice || mark.is(".") || mark.is("..") || mark.is("...");
  };
  const auto binds_left = [](const Lexeme& mark) {
    return mark.role == Role::Postfix || mark.role == Role::OpensAngle ||
           mark.role == Role::ClosesLambda || mark.is(":") || mark.is(".") || mark.is("..");
  };
  return binds_right(left) || binds_left(right) ? 0 : 1;
}

class Formatter {
 public:
  explicit Formatter(const std::vector<Lexeme>& lexemes)
      : lexemes_(lexemes),
        newlines_(lexemes.size()),
        closers_(lexemes.size()),
        next_code_(lexemes.size() + 1, lexemes.size()) {
    for (size_t i = lexemes.size(); i-- > 0;)
      next_code_[i] = lexemes[i].kind == Kind::Comment ? next_code_[i + 1] : i;
    std::vector<size_t> open;
    for (size_t i = 0; i < lexemes.size(); ++i) {
      if (lexemes[i].opens()) open.push_back(i);
      if (lexemes[i].closes()) {
        closers_[open.back()] = i;
        open.pop_back();
      }
      if (i == 0) continue;
      const Span gap{lexemes[i].span.file, lexemes[i - 1].span.end, lexemes[i].span.begin};
      const bool may_be_blank = !lexemes[i - 1].opens() && !lexemes[i].closes();
      newlines_[i] = std::min<int>(std::ranges::count(gap.text(), '\n'), may_be_blank ? 2 : 1);
    }
  }

  std::string format() {
    std::string text;
    for (size_t next = 0; next < lexemes_.size();) {
      const std::vector<Level> before = levels_;
      const std::optional<size_t> end = write_line(next);
      if (!end) {
        levels_ = before;
        continue;
      }
      text += (newlines_[next] > 1 ? "\n" : "") + line_ + '\n';
      next = *end;
    }
    return text;
  }

 private:
  // An open bracket, or the file.
  struct Level {
    size_t opener = 0;
    bool has_statements = true;
    int outside = 0;       // The column of its closing bracket,
    int inside = 0;        // of its statements or items,
    int continuation = 0;  // and of the later lines of the current one.
    bool is_aligned = false;
  };

  struct Break {
    size_t before = 0;
    size_t cost = SIZE_MAX;
  };

  // Fills `line_` and gives the next line's first lexeme, or else adds a break and gives nothing.
  std::optional<size_t> write_line(size_t first) {
    const int indent = indent_of(first);
    line_.assign(indent, ' ');
    int column = indent;
    Break best;
    size_t i = first;
    for (; i < lexemes_.size() && (i == first || newlines_[i] == 0); ++i) {
      const Lexeme& lexeme = lexemes_[i];
      const int spaces = i == first ? 0 : spaces_between(lexemes_[i - 1], lexeme);
      if (const auto cost = i == first ? std::nullopt : cost_of_break(i);
          cost && *cost <= best.cost)
        best = {i, *cost};
      column += spaces + width_of(lexeme.text());
      if (column > kColumns && lexeme.kind != Kind::Comment) {
        if (spread_a_block(first)) return std::nullopt;
        if (best.before > 0) {
          newlines_[best.before] = 1;
          return std::nullopt;
        }
      }
      line_.append(spaces, ' ').append(lexeme.text());
      pass(i, indent, column);
    }
    return i;
  }

  // The outermost place is the best, and there a comma or a logical operator.
  std::optional<size_t> cost_of_break(size_t before) const {
    const Lexeme& left = lexemes_[before - 1];
    const Lexeme& right = lexemes_[before];
    if (right.kind == Kind::Comment || right.closes()) return std::nullopt;
    const bool is_clause = levels_.size() == 1 && left.is(")") && right.kind == Kind::Name;
    if (right.starts_statement || is_clause || left.is(",") || left.is("&&") || left.is("||"))
      return 2 * levels_.size();
    return left.role == Role::Infix ? std::optional(2 * levels_.size() + 1) : std::nullopt;
  }

  // Gives a line of its own to each statement of the outermost block that this line has opened.
  bool spread_a_block(size_t first) {
    for (const Level& level : levels_ | std::views::drop(1)) {
      const size_t opener = level.opener;
      const size_t closer = closers_[opener];
      if (!level.has_statements || opener < first || newlines_[closer] > 0 || closer == opener + 1)
        continue;
      for (size_t i = opener + 1; i < closer; i = std::max(i, closers_[i]) + 1) {
        if (lexemes_[i].starts_statement) newlines_[i] = std::max(newlines_[i], 1);
      }
      newlines_[closer] = 1;
      return true;
    }
    return false;
  }

  int indent_of(size_t first) const {
    const size_t code = next_code_[first];
    const Level& level = levels_.back();
    if (code == lexemes_.size()) return 0;
    const Lexeme& lexeme = lexemes_[code];
    if (lexeme.closes()) return code == first ? level.outside : level.inside;
    return lexeme.starts_statement || lexeme.is("else") || lexeme.is("{") ? level.inside
                                                                          : level.continuation;
  }

  bool ends_line(size_t i) const {
    return i + 1 == lexemes_.size() || newlines_[i + 1] > 0 ||
           lexemes_[i + 1].text().starts_with("//");
  }

  // Notes what a lexeme that ends at `column` means for the lines after it.
  void pass(size_t i, int indent, int column) {
    const Lexeme& lexeme = lexemes_[i];
    Level& level = levels_.back();
    const bool can_align = !ends_line(i) && column <= kDeepestAlignment;
    if (lexeme.starts_statement) {
      level.continuation = level.inside + kContinuationIndent;
      level.is_aligned = false;
    }
    if (level.has_statements && !level.is_aligned &&
        (lexeme.is("return") || is_assignment(lexeme))) {
      if (can_align) level.continuation = column + 1;
      level.is_aligned = true;
    }
    if (level.has_statements && lexeme.role == Role::ClosesLambda && ends_line(i))
      level.continuation = level.inside + kContinuationIndent;
    if (lexeme.closes()) {
      levels_.pop_back();
    } else if (lexeme.is("{")) {
      const int outside = lexeme.role == Role::LambdaBody ? indent : level.inside;
      levels_.push_back({i, true, outside, outside + kBlockIndent, outside + kBlockIndent});
    } else if (lexeme.opens()) {
      const int inside = can_align ? column : indent + kContinuationIndent;
      levels_.push_back({i, false, indent, inside, inside});
    }
  }

  static bool is_assignment(const Lexeme& lexeme) {
    return lexeme.kind == Kind::Mark && lexeme.role == Role::None && lexeme.text().ends_with('=');
  }

  const std::vector<Lexeme>& lexemes_;
  std::vector<int> newlines_;      // Before each lexeme: 0, 1, or 2 for a blank line.
  std::vector<size_t> closers_;    // Of those that open a bracket.
  std::vector<size_t> next_code_;  // From each lexeme on, the first that is no comment.
  std::vector<Level> levels_{Level{}};
  std::string line_;
};

}  // namespace

std::optional<std::string> format_source(const SourceFile& source, Diagnostics& diagnostics) {
  const std::optional<std::vector<Lexeme>> lexemes = parse_lexemes(source, diagnostics);
  if (!lexemes) return std::nullopt;
  const SourceFile formatted(source.path, Formatter(*lexemes).format());
  if (!std::ranges::equal(*lexemes, lex(formatted), {}, &Lexeme::text, &Lexeme::text))
    throw InternalError("formatting would change the tokens of " + source.path);
  return formatted.text;
}

}  // namespace tile
