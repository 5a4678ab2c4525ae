# Commands, flags and models come from the program itself, so they are never out of date.
function __taruca_flags
    taruca (commandline -opc)[2] --help 2>/dev/null | awk '/^  -/ { gsub(",", "\n", $1); print $1 }'
end
complete -c taruca -f -n __fish_use_subcommand -a '(taruca --help | sed -n "s/^  \([a-z]*\)  */\1\t/p")'
complete -c taruca -n 'string match -q -- "-*" (commandline -ct)' -a '(__taruca_flags)'
complete -c taruca -n 'test (count (commandline -opc)) = 2' -a '(taruca list 2>/dev/null | string match -v "* quantized copy" | string split -f1 " ")'
