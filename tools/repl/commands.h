#pragma once

#include "tools/repl/session.h"

namespace tile {

// The input that stands for Session::start. No typed one is empty.
constexpr const char* kStart = "";

// Carries out an entry, or a command such as `:type t`.
Change obey(Session& session, const std::string& input);

// The one that `:layout` draws.
Layout layout_of(Session& session, const std::string& text);

bool is_command(std::string_view input);
bool is_quit(const Session& session, std::string_view input);
// With their colons.
std::vector<std::string> command_names();

}  // namespace tile
