#include "ipath/ipath_pmd/link/shm_socket.hpp"

#include <filesystem>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/link/default_guid.hpp"

namespace ipath {
namespace {

namespace fs = std::filesystem;

FileDescriptor open_folder(const std::string& path) {
    const std::string folder = fs::absolute(path).parent_path();
    FileDescriptor fd{open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (!fd) throw SetupError::from_errno(errno, "open the folder " + folder, "create it, or name another");
    return fd;
}

// A named lock on one byte of the socket's folder. It ends with its descriptor, and so with its process.
class FolderLock {
public:
    FolderLock(const std::string& path, std::string_view name)
        : folder_{open_folder(path)},
          byte_{off_t(stable_hash(fmt::format("{}/{}", fs::path{path}.filename().string(), name)) >> 2)} {}

    [[nodiscard]] bool is_taken() const { return apply(F_OFD_GETLK, F_WRLCK) != F_UNLCK; }

    // A folder can only be locked for reading, so take that and then look for company.
    FileDescriptor take() && {
        return apply(F_OFD_SETLK, F_RDLCK) == F_RDLCK && !is_taken() ? std::move(folder_) : FileDescriptor{};
    }

private:
    [[nodiscard]] short apply(int command, short type) const {
        flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = byte_, .l_len = 1};
        if (fcntl(folder_.get(), command, &range) != 0)
            throw SetupError::from_errno(errno, "lock the socket's folder", "use a local file system");
        return range.l_type;
    }

    FileDescriptor folder_;
    off_t byte_;
};

FolderLock listener_lock(const std::string& path, ShmListener::Owner owner) {
    return {path, owner == ShmListener::Owner::ib_switch ? "switch" : "adapter"};
}

FileDescriptor new_socket() {
    FileDescriptor fd{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
    if (!fd) throw SetupError::from_errno(errno, "make a socket", "raise the limit on open files");
    return fd;
}

template <class Call>
int with_address(Call call, const FileDescriptor& fd, const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    return call(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

uint64_t inode_of(const std::string& path) {
    struct stat status{};
    return lstat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace

void check_socket_path(const std::string& path) {
    constexpr size_t longest = sizeof(sockaddr_un::sun_path) - 1;
    if (path.empty() || path.size() > longest)
        throw SetupError{fmt::format("the socket path has {} characters", path.size()),
                         fmt::format("use 1 to {}", longest)};
    open_folder(path);
    struct stat status{};
    if (stat(path.c_str(), &status) == 0) {
        if (!S_ISSOCK(status.st_mode))
            throw SetupError{path + " exists and is not a socket", "name another path"};
    } else if (faccessat(AT_FDCWD, fs::absolute(path).parent_path().c_str(), W_OK, AT_EACCESS) != 0) {
        throw SetupError::from_errno(errno, "make the socket " + path, "name a folder that you can write");
    }
}

bool has_switch(const std::string& path) {
    return listener_lock(path, ShmListener::Owner::ib_switch).is_taken();
}

std::unique_ptr<ShmListener> ShmListener::open(ControlLoop& loop, const std::string& path,
                                               std::function<void(FileDescriptor)> accepted, Owner owner) {
    check_socket_path(path);
    FileDescriptor lock = listener_lock(path, owner).take();
    if (!lock || (owner == Owner::adapter && has_switch(path))) return nullptr;
    // A live socket is removed only if it is known to be an adapter's.
    const bool takes_over = owner == Owner::ib_switch && listener_lock(path, Owner::adapter).is_taken();
    if (!takes_over && connect_to_listener(path)) return nullptr;

    FileDescriptor socket = new_socket();
    unlink(path.c_str());
    if (fchmod(socket.get(), 0600) != 0 || with_address(bind, socket, path) != 0 ||
        listen(socket.get(), SOMAXCONN) != 0)
        throw SetupError::from_errno(errno, "listen at " + path, "name a path that you can write");
    return std::make_unique<ShmListener>(loop, path, std::move(socket), std::move(lock), std::move(accepted));
}

ShmListener::ShmListener(ControlLoop& loop, std::string path, FileDescriptor socket, FileDescriptor lock,
                         std::function<void(FileDescriptor)> accepted)
    : path_{std::move(path)}, socket_{std::move(socket)}, lock_{std::move(lock)}, inode_{inode_of(path_)} {
    watch_ = loop.watch(socket_.get(), [this, accepted = std::move(accepted)] {
        if (FileDescriptor peer{accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)})
            accepted(std::move(peer));
    });
}

ShmListener::~ShmListener() {
    if (holds_path()) unlink(path_.c_str());
}

bool ShmListener::holds_path() const { return inode_of(path_) == inode_; }

FileDescriptor connect_to_listener(const std::string& path) {
    FileDescriptor socket = new_socket();
    if (with_address(connect, socket, path) != 0) {
        if (errno == ENOENT || errno == ECONNREFUSED) return {};
        throw SetupError::from_errno(errno, "connect to " + path,
                                     "run both ends as one user, on a path that nothing else uses");
    }
    // Anybody could have put a socket in a shared folder.
    ucred listener{};
    socklen_t size = sizeof listener;
    if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &listener, &size) != 0 ||
        (listener.uid != geteuid() && listener.uid != 0))
        throw SetupError{fmt::format("{} belongs to user {}", path, listener.uid),
                         "run both ends as one user"};
    return socket;
}

ShmSeat ShmSeat::take(const std::string& path, const std::string& identity) {
    for (unsigned seat = 0;; ++seat) {
        const std::string name = fmt::format("seat {} of {}", seat, identity);
        if (FileDescriptor lock = FolderLock{path, name}.take())
            return {guid_named(fmt::format("{} at {}", name, path)), std::move(lock)};
    }
}

}  // namespace ipath
