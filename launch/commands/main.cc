#include "launch/commands/commands.h"

int main(int argc, char** argv) { return oarlock::run_command_line(argc, argv); }
