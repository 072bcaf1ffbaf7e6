#pragma once

#include <stdexcept>
#include <string>

namespace ipath {

// What set-up throws. The data path never throws: it counts.
class SetupError : public std::runtime_error {
public:
    // Reads "cause; remedy". `code` is the errno that a C caller is given; 0 stands for EINVAL.
    explicit SetupError(const std::string& cause, const std::string& remedy = {}, int code = 0);

    // Reads "cannot ACTION: the text for `code`; remedy".
    static SetupError from_errno(int code, const std::string& action, const std::string& remedy = {});

    [[nodiscard]] int code() const { return code_; }

private:
    int code_;
};

}  // namespace ipath
