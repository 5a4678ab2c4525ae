#pragma once

#include "flags/command_line.h"

// Each command is in commands/, and has a row in main.cpp.
namespace taruca {

void run_command(CommandLine& line);
void serve_command(CommandLine& line);
void launch_command(CommandLine& line);
void ps_command(CommandLine& line);
void embed_command(CommandLine& line);
void transcribe_command(CommandLine& line);
void bench_command(CommandLine& line);
void logits_command(CommandLine& line);
void perplexity_command(CommandLine& line);
void convert_command(CommandLine& line);
void quantize_command(CommandLine& line);
void imatrix_command(CommandLine& line);
void inspect_command(CommandLine& line);
void show_command(CommandLine& line);
void tokenize_command(CommandLine& line);
void pull_command(CommandLine& line);
void list_command(CommandLine& line);
void rm_command(CommandLine& line);
void ops_command(CommandLine& line);
void template_command(CommandLine& line);

}  // namespace taruca
