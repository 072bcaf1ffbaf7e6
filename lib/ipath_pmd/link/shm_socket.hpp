#pragma once

#include <string>

#include "ipath/core/control_loop.hpp"
#include "ipath/ipath_pmd/wire/types.hpp"

// Where the ends of an shm link meet: a unix socket that only its owner can open.
namespace ipath {

// Throws SetupError for a path that could never work.
void check_socket_path(const std::string& path);

// Listens at a path, and removes the socket when it ends.
class ShmListener : Pinned {
public:
    enum class Owner : uint8_t { ib_switch, adapter };

    // Null if somebody else listens there, except that a switch takes the path over from an adapter, so that
    // either may start first. The socket of a dead process is replaced. Throws SetupError.
    static std::unique_ptr<ShmListener> open(ControlLoop& loop, const std::string& path,
                                             std::function<void(FileDescriptor)> accepted,
                                             Owner owner = Owner::ib_switch);

    ShmListener(ControlLoop& loop, std::string path, FileDescriptor socket, FileDescriptor lock,
                std::function<void(FileDescriptor)> accepted);
    ~ShmListener();

    // False once the socket has been removed or taken over.
    [[nodiscard]] bool holds_path() const;

private:
    std::string path_;
    FileDescriptor socket_;
    FileDescriptor lock_;
    uint64_t inode_;
    Subscription watch_;
};

// Whether a switch listens at the path.
bool has_switch(const std::string& path);

// Invalid if nobody listens there. Throws SetupError if the listener is not one that we can use or trust.
FileDescriptor connect_to_listener(const std::string& path);

// A default GUID that is the same after a restart and that no other live user of the path has. Users of the
// same identity are told apart by seats, which are byte-range locks on the socket's folder and so leave
// nothing behind.
struct ShmSeat {
    static ShmSeat take(const std::string& path, const std::string& identity);

    Guid guid;
    FileDescriptor lock;
};

}  // namespace ipath
