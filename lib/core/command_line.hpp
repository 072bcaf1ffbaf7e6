#pragma once

#include <algorithm>
#include <string_view>

namespace ipath {

// `program [EAL options] -- options`, split so that --help and mistakes need no EAL. Without "--", all the
// options are the program's. The first word of each part is to be skipped, as in argv.
struct CommandLine {
    CommandLine(int argc, char** argv) : eal_words{argv}, words{argv}, count{argc} {
        char** const dashes = std::find(argv + 1, argv + argc, std::string_view{"--"});
        if (dashes == argv + argc) return;
        words = dashes;
        eal_count = int(dashes - argv);
        count = argc - eal_count;
    }

    char** eal_words;
    int eal_count = 1;
    char** words;
    int count;
};

}  // namespace ipath
