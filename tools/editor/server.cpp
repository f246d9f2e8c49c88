#include "tools/editor/server.h"

#include <fmt/format.h>
#include <llvm/Support/LSP/Transport.h>

#include <algorithm>

#include "compiler/driver/user_folder.h"
#include "compiler/syntax/format.h"
#include "runtime/support/files.h"
#include "tools/cli/console.h"
#include "tools/editor/answers.h"

namespace tile {
namespace {

namespace fs = std::filesystem;
namespace json = llvm::json;
namespace lsp = llvm::lsp;

// The protocol counts in UTF-16, where a character of four bytes has two units.
int units_of(char byte) { return is_continuation_byte(byte) ? 0 : (byte & 0xF0) == 0xF0 ? 2 : 1; }

int units_of(std::string_view text) {
  int units = 0;
  for (const char byte : text) units += units_of(byte);
  return units;
}

lsp::Position position_of(const SourceFile& source, uint32_t offset) {
  const int line = source.line_of(offset);
  return {line - 1, units_of(source.line_text(line).substr(0, offset - source.line_start(line)))};
}

uint32_t offset_of(const SourceFile& source, lsp::Position position) {
  if (position.line < 0 || position.line >= source.line_of(source.text.size()))
    return source.text.size();
  uint32_t offset = source.line_start(position.line + 1);
  int units = 0;
  for (const char byte : source.line_text(position.line + 1)) {
    units += units_of(byte);
    if (units > position.character) break;
    ++offset;
  }
  return offset;
}

lsp::Range range_of(const Document& document, Span span) {
  const SourceFile& source = document.has(span) ? document.source() : *span.file;
  return {position_of(source, span.begin), position_of(source, span.end)};
}

// The library is embedded, and an editor can open only a file.
fs::path copy_on_disk(const SourceFile& source) {
  const fs::path path = user_folder("XDG_CACHE_HOME", ".cache") / "tile-sources" / source.path;
  fs::create_directories(path.parent_path());
  if (!fs::exists(path) || read_file(path) != source.text) write_file(path, source.text);
  return path;
}

lsp::Location location_of(const Document& document, Span span) {
  const fs::path path =
      is_in_library(*span.file) ? copy_on_disk(*span.file) : fs::path(span.file->path);
  return {llvm::cantFail(lsp::URIForFile::fromFile(fs::absolute(path).lexically_normal().string())),
          range_of(document, span)};
}

// LLVM's own conversion only borrows the URI.
json::Value json_of(const lsp::Location& location) {
  return json::Object{{"uri", location.uri.uri().str()}, {"range", location.range}};
}

// One that lies in another file is shown at the first of its notes that lies in this one.
lsp::Diagnostic translate(const Document& document, const Diagnostic& diagnostic) {
  using enum lsp::DiagnosticSeverity;
  lsp::Diagnostic result{.severity = diagnostic.name == kNeedsRunComment      ? Information
                                     : diagnostic.severity == Severity::error ? Error
                                                                              : Warning,
                         .source = "tilec",
                         .message = diagnostic.message,
                         .relatedInformation = std::vector<lsp::DiagnosticRelatedInformation>()};
  const auto is_in_a_file = [](Span span) {
    return span && fs::path(span.file->path).is_absolute();
  };
  Span place = diagnostic.span;
  if (place && !document.has(place)) {
    result.message = fmt::format("{}: {}", place.location(), result.message);
    if (is_in_a_file(place))
      result.relatedInformation->emplace_back(location_of(document, place), diagnostic.message);
  }
  for (const Note& note : diagnostic.notes) {
    if (!document.has(place) && document.has(note.span)) place = note.span;
    if (is_in_a_file(note.span)) {
      result.relatedInformation->emplace_back(location_of(document, note.span), note.message);
    } else {
      result.message += '\n' + note.message;
    }
  }
  if (document.has(place)) result.range = range_of(document, place);
  return result;
}

json::Value hover(Document& document, uint32_t offset) {
  const std::string text = hover_text(document, offset);
  if (text.empty()) return nullptr;
  return json::Object{{"contents", lsp::MarkupContent{lsp::MarkupKind::Markdown, text}}};
}

json::Value complete(Document& document, uint32_t offset) {
  using enum lsp::CompletionItemKind;
  constexpr std::array kKinds{Variable, Function, Field, Module, Keyword};
  lsp::CompletionList list;
  for (const Completion& completion : completions(document, offset)) {
    lsp::CompletionItem item(completion.name, kKinds.at(static_cast<size_t>(completion.kind)),
                             fmt::format("{:06}", list.items.size()));
    item.detail = completion.detail;
    if (!completion.markdown.empty())
      item.documentation = {lsp::MarkupKind::Markdown, completion.markdown};
    list.items.push_back(std::move(item));
  }
  return list;
}

json::Value show_signatures(Document& document, uint32_t offset) {
  const std::optional<OpenCall> call = call_around(document, offset);
  if (!call) return nullptr;
  lsp::SignatureHelp help;
  std::optional<size_t> active;
  for (const Topic& overload : call->overloads) {
    const Signature& signature = overload.signatures[0];
    lsp::SignatureInformation shown{signature.text, overload.meaning};
    for (const Signature::Parameter& parameter : signature.parameters) {
      const std::string_view text = signature.text;
      const bool takes_the_rest = text.substr(0, parameter.end).ends_with("...");
      const bool is_next =
          parameter.is_positional && (shown.parameters.size() == call->position || takes_the_rest);
      if (!active && (call->name.empty() ? is_next : parameter.name == call->name)) {
        active = shown.parameters.size();
        help.activeSignature = static_cast<int>(help.signatures.size());
      }
      shown.parameters.push_back(
          {.labelOffsets = std::pair<unsigned, unsigned>(units_of(text.substr(0, parameter.begin)),
                                                         units_of(text.substr(0, parameter.end)))});
    }
    help.signatures.push_back(std::move(shown));
  }
  help.activeParameter = static_cast<int>(active.value_or(help.signatures[0].parameters.size()));
  return help;
}

std::vector<Topic> meanings_at(const Document& document, uint32_t offset) {
  const Names names(document);
  const std::optional<size_t> token = names.name_at(offset);
  return token ? names.meanings(*token) : std::vector<Topic>();
}

json::Value find_definitions(Document& document, uint32_t offset) {
  json::Array places;
  for (const Topic& topic : meanings_at(document, offset))
    places.push_back(json_of(location_of(document, topic.place)));
  return places;
}

class Server {
 public:
  Server(lsp::MessageHandler& handler, std::vector<std::string> include_folders)
      : include_folders_(std::move(include_folders)),
        publish_(handler.outgoingNotification<lsp::PublishDiagnosticsParams>(
            "textDocument/publishDiagnostics")) {
    handler.method("initialize", this, &Server::initialize);
    handler.method("shutdown", this, &Server::shut_down);
    handler.notification("textDocument/didOpen", this, &Server::open);
    handler.notification("textDocument/didChange", this, &Server::change);
    handler.notification("textDocument/didSave", this, &Server::save);
    handler.notification("textDocument/didClose", this, &Server::close);
    handler.method("textDocument/hover", this, &Server::at_cursor<hover>);
    handler.method("textDocument/completion", this, &Server::at_cursor<complete>);
    handler.method("textDocument/signatureHelp", this, &Server::at_cursor<show_signatures>);
    handler.method("textDocument/definition", this, &Server::at_cursor<find_definitions>);
    handler.method("textDocument/references", this, &Server::find_references);
    handler.method("textDocument/formatting", this, &Server::format);
  }

  bool is_shut_down() const { return is_shut_down_; }

 private:
  using Reply = lsp::Callback<json::Value>;

  struct OpenFile {
    std::unique_ptr<Document> document;
    int64_t version = 0;
  };

  void initialize(const lsp::NoParams& /*parameters*/, Reply reply) {
    reply(json::Object{
        {"serverInfo", json::Object{{"name", "tilec"}}},
        {"capabilities",
         json::Object{
             {"textDocumentSync",
              json::Object{{"openClose", true},
                           {"change", static_cast<int>(lsp::TextDocumentSyncKind::Full)},
                           {"save", true}}},
             {"hoverProvider", true},
             {"completionProvider", json::Object{{"triggerCharacters", json::Array{"."}}}},
             {"signatureHelpProvider", json::Object{{"triggerCharacters", json::Array{"(", ","}}}},
             {"definitionProvider", true},
             {"referencesProvider", true},
             {"documentFormattingProvider", true}}}});
  }

  void shut_down(const lsp::NoParams& /*parameters*/, Reply reply) {
    is_shut_down_ = true;
    reply(nullptr);
  }

  void update(const lsp::URIForFile& uri, std::string_view text, int64_t version) {
    auto document = std::make_unique<Document>(uri.file().str(), text, include_folders_);
    lsp::PublishDiagnosticsParams published(uri, version);
    for (const Diagnostic& diagnostic : document->diagnostics())
      published.diagnostics.push_back(translate(*document, diagnostic));
    files_[uri] = {std::move(document), version};
    publish_(published);
  }

  void open(const lsp::DidOpenTextDocumentParams& opened) {
    update(opened.textDocument.uri, opened.textDocument.text, opened.textDocument.version);
  }

  void change(const lsp::DidChangeTextDocumentParams& changed) {
    if (changed.contentChanges.empty()) return;
    update(changed.textDocument.uri, changed.contentChanges.back().text,
           changed.textDocument.version);
  }

  // Imports are read from disk, so the other files may now mean something else.
  void save(const lsp::DidCloseTextDocumentParams& saved) {
    for (const auto& [uri, file] : files_) {
      const std::string& text = file.document->source().text;
      if (uri != saved.textDocument.uri && !text.empty()) update(uri, text, file.version);
    }
  }

  void close(const lsp::DidCloseTextDocumentParams& closed) {
    const auto file = files_.extract(closed.textDocument.uri);
    if (file) publish_({file.key(), file.mapped().version});
  }

  // No exception may pass through LLVM's frames.
  void answer(const lsp::TextDocumentIdentifier& file, Reply& reply,
              const std::function<json::Value(Document&)>& find) try {
    const auto found = files_.find(file.uri);
    reply(found == files_.end() ? json::Value(nullptr) : find(*found->second.document));
  } catch (const std::exception& error) {
    reply(llvm::make_error<lsp::LSPError>(error.what(), lsp::ErrorCode::RequestFailed));
  }

  template <json::Value (*find)(Document&, uint32_t)>
  void at_cursor(const lsp::TextDocumentPositionParams& cursor, Reply reply) {
    answer(cursor.textDocument, reply, [&](Document& document) {
      return find(document, offset_of(document.source(), cursor.position));
    });
  }

  void find_references(const lsp::ReferenceParams& cursor, Reply reply) {
    answer(cursor.textDocument, reply, [&](Document& document) {
      const std::vector<Topic> topics =
          meanings_at(document, offset_of(document.source(), cursor.position));
      json::Array places;
      if (topics.empty()) return places;
      for (const auto& [uri, file] : files_) {
        for (const Span use : Names(*file.document).uses_of(topics[0].names[0], topics[0])) {
          const bool declares = std::ranges::any_of(topics, [&](const Topic& topic) {
            return file.document->has(topic.place) && topic.place.begin == use.begin;
          });
          if (!declares || cursor.context.includeDeclaration)
            places.push_back(json_of({uri, range_of(*file.document, use)}));
        }
      }
      return places;
    });
  }

  void format(const lsp::DocumentSymbolParams& file, Reply reply) {
    answer(file.textDocument, reply, [&](Document& document) {
      const SourceFile& source = document.source();
      Diagnostics shown_already;
      const std::optional<std::string> text = format_source(source, shown_already);
      json::Array edits;
      if (text && *text != source.text)
        edits.push_back(lsp::TextEdit{{{}, position_of(source, source.text.size())}, *text});
      return edits;
    });
  }

  std::vector<std::string> include_folders_;
  lsp::OutgoingNotification<lsp::PublishDiagnosticsParams> publish_;
  std::map<lsp::URIForFile, OpenFile> files_;
  bool is_shut_down_ = false;
};

}  // namespace

int serve_editor(const std::vector<std::string>& include_folders) {
  std::vector<std::string> folders;
  for (const std::string& folder : include_folders) folders.push_back(fs::absolute(folder));
  lsp::JSONTransport transport(stdin, llvm::outs());
  lsp::MessageHandler handler(transport);
  Server server(handler, std::move(folders));
  // The input may end without an `exit`, as when the editor is killed.
  llvm::consumeError(transport.run(handler));
  llvm::outs().clear_error();
  return server.is_shut_down() ? kSuccess : kUserError;
}

}  // namespace tile
