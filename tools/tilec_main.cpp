#include "tools/cli/tool_main.h"
#include "tools/compile/tilec.h"

int main(int argc, char** argv) { return tile::tool_main(tile::tilec, argc, argv); }
