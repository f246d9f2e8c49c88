#include "tools/cli/tool_main.h"
#include "tools/run/tilerun.h"

int main(int argc, char** argv) { return tile::tool_main(tile::tilerun, argc, argv); }
