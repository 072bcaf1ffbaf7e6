#include "ipath/ipath_pmd/link/ring_bundle.hpp"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

constexpr size_t huge_page = size_t{2} << 20;

std::shared_ptr<RingBundle> map(const FileDescriptor& memfd, size_t count, size_t size, int flags) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | flags, memfd.get(), 0);
    if (memory == MAP_FAILED) return nullptr;
    return std::make_shared<RingBundle>(std::span{static_cast<RingMemory*>(memory), count}, size);
}

FileDescriptor sealed_memfd(size_t size, unsigned flags) {
    FileDescriptor memfd{memfd_create("ipath-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags)};
    const bool sealed = memfd && ftruncate(memfd.get(), off_t(size)) == 0 &&
                        fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0;
    return sealed ? std::move(memfd) : FileDescriptor{};
}

}  // namespace

std::shared_ptr<RingBundle> RingBundle::create(size_t count, Pages pages, FileDescriptor& memfd) {
    const size_t size = count * sizeof(RingMemory);
    if (pages == Pages::huge_if_any) {
        memfd = sealed_memfd(round_up(size, huge_page), MFD_HUGETLB | MFD_HUGE_2MB);
        if (auto bundle = map(memfd, count, round_up(size, huge_page), MAP_POPULATE)) return bundle;
    }
    memfd = sealed_memfd(size, 0);
    if (memfd)
        if (auto bundle = map(memfd, count, size, pages == Pages::on_demand ? 0 : MAP_POPULATE))
            return bundle;
    throw SetupError::from_errno(errno, "make the link's rings", "free some memory or file descriptors");
}

std::shared_ptr<RingBundle> RingBundle::adopt(size_t count, const FileDescriptor& memfd) {
    const int seals = fcntl(memfd.get(), F_GET_SEALS);
    const size_t size = count * sizeof(RingMemory);
    struct stat status{};
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(memfd.get(), &status) != 0 ||
        size_t(status.st_size) < size || size_t(status.st_size) > round_up(size, huge_page))
        throw SetupError{"the peer's rings are unsealed or of the wrong size"};
    auto bundle = map(memfd, count, status.st_size, 0);
    if (!bundle) throw SetupError::from_errno(errno, "map the peer's rings");
    // Both ends have mapped them now. This forbids holes, which on hugepages can turn a read into SIGBUS.
    // Linux before 5.1 does not know the seal.
    if (fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE) != 0 && errno != EINVAL)
        throw SetupError{"the peer's rings cannot be sealed"};
    return bundle;
}

RingBundle::~RingBundle() { munmap(rings_.data(), mapped_size_); }

}  // namespace ipath
