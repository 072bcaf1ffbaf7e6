#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "ipath/core/error.hpp"
#include "ipath/core/pinned.hpp"

namespace ipath {

// A folder that only its owner can open, removed with all that is in it.
class TemporaryFolder : Pinned {
public:
    TemporaryFolder() : path_{std::filesystem::temp_directory_path() / "ipath.XXXXXX"} {
        if (mkdtemp(path_.data()) == nullptr)
            throw SetupError::from_errno(errno, "make " + path_, "set TMPDIR to a folder that you can write");
    }
    ~TemporaryFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }

private:
    std::string path_;
};

}  // namespace ipath
