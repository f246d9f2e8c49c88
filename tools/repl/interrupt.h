// Ctrl-C, for the REPL on a terminal.
#pragma once

namespace tile {

// From now on it ends a wait for input, and not the process.
void catch_interrupts();

bool is_interrupted();
void forget_interrupt();

}  // namespace tile
