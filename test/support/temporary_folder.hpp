#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "ipath/core/pinned.hpp"

namespace ipath::test {

class TemporaryFolder : Pinned {
public:
    TemporaryFolder() : path_{std::filesystem::temp_directory_path() / "ipath-test.XXXXXX"} {
        if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error{"cannot make " + path_};
    }
    ~TemporaryFolder() { std::filesystem::remove_all(path_); }

    [[nodiscard]] std::string operator/(const std::string& name) const { return path_ + "/" + name; }

private:
    std::string path_;
};

}  // namespace ipath::test
