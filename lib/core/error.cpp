#include "ipath/core/error.hpp"

#include <cerrno>

#include <rte_errno.h>

namespace ipath {

SetupError::SetupError(const std::string& cause, const std::string& remedy, int code)
    : std::runtime_error{remedy.empty() ? cause : cause + "; " + remedy}, code_{code != 0 ? code : EINVAL} {}

SetupError SetupError::from_errno(int code, const std::string& action, const std::string& remedy) {
    return SetupError{"cannot " + action + ": " + rte_strerror(code), remedy, code};
}

}  // namespace ipath
