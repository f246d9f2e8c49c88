#include "tools/cli/tool_main.h"
#include "tools/opt/tile_opt.h"

int main(int argc, char** argv) { return tile::tool_main(tile::tile_opt, argc, argv); }
