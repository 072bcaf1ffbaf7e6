#include "ipath/ipath_pmd/link/capture.hpp"

#include <algorithm>
#include <ctime>

#include <fcntl.h>
#include <pcap/pcap.h>
#include <rte_errno.h>
#include <sys/stat.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"
#include "ipath/ipath_pmd/wire/crc.hpp"

namespace ipath {
namespace {

constexpr unsigned queue_depth = 2047;

struct ErfHeader {
    static constexpr uint8_t infiniband = 21;
    static constexpr uint8_t varying_length = 0x04;

    uint64_t time;  // Little-endian seconds, 32.32.
    uint8_t type;
    uint8_t flags;
    BigEndian<uint16_t> record_size;
    BigEndian<uint16_t> lost;
    BigEndian<uint16_t> wire_size;
};

// It will hold other people's traffic, so only we may read it, whatever was at the path before.
FileDescriptor open_privately(const std::string& path) {
    struct stat status{};
    const auto check_owner = [&] {
        if (status.st_uid != geteuid() && status.st_uid != 0)
            throw SetupError{fmt::format("the capture {} belongs to user {}", path, status.st_uid),
                             "remove it, or name another file", EPERM};
    };
    if (lstat(path.c_str(), &status) == 0) check_owner();
    FileDescriptor file{open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    if (fstat(file.get(), &status) != 0) return {};
    check_owner();
    if (S_ISREG(status.st_mode) && (fchmod(file.get(), 0600) != 0 || ftruncate(file.get(), 0) != 0))
        return {};
    return file;
}

}  // namespace

struct Capture::Entry {
    timespec time;
    bool has_crcs;
    ErfHeader erf;
    std::array<uint8_t, round_up(max_packet_size, 8)> frame;
};

void Capture::CloseFile::operator()(pcap_dumper* file) const { pcap_dump_close(file); }

Capture::Capture(ControlLoop& loop, const std::string& path)
    : path_{path}, queue_{make_ring(queue_depth, sizeof(Entry), SOCKET_ID_ANY, RING_F_SC_DEQ)} {
    FILE* stream = fdopen(open_privately(path).release(), "w");
    const std::unique_ptr<pcap_t, decltype(&pcap_close)> format{
        pcap_open_dead_with_tstamp_precision(DLT_ERF, sizeof(Entry), PCAP_TSTAMP_PRECISION_NANO), pcap_close};
    if (stream != nullptr) file_.reset(pcap_dump_fopen(format.get(), stream));
    if (!file_)
        throw SetupError{"cannot create the capture " + path, "name a file in a folder that you can write"};
    pcap_dump_flush(file_.get());
    poller_ = loop.poll([this] { return write_queued(); });
}

Capture::~Capture() { write_queued(); }

void Capture::record(Bytes frame, Direction direction, bool has_crcs) {
    Entry entry{.has_crcs = has_crcs,
                .erf = {.type = ErfHeader::infiniband,
                        .flags = uint8_t(ErfHeader::varying_length | raw(direction)),
                        .record_size = uint16_t(sizeof(ErfHeader) + round_up(frame.size(), 8)),
                        .wire_size = uint16_t(frame.size())}};
    clock_gettime(CLOCK_REALTIME, &entry.time);
    std::ranges::copy(frame, entry.frame.begin());
    if (rte_ring_mp_enqueue_elem(queue_.get(), &entry, sizeof entry) != 0) ++missed_;
}

bool Capture::write_queued() {
    Entry entry;
    unsigned written = 0;
    for (; written < queue_depth && rte_ring_sc_dequeue_elem(queue_.get(), &entry, sizeof entry) == 0;
         ++written) {
        if (!entry.has_crcs) add_crcs(MutableBytes{entry.frame}.first(entry.erf.wire_size.get()));
        entry.erf.time =
            uint64_t(entry.time.tv_sec) << 32 | (uint64_t(entry.time.tv_nsec) << 32) / 1'000'000'000;
        const uint32_t size = entry.erf.record_size.get();
        const pcap_pkthdr header{.ts = {entry.time.tv_sec, entry.time.tv_nsec}, .caplen = size, .len = size};
        pcap_dump(reinterpret_cast<u_char*>(file_.get()), &header,
                  reinterpret_cast<const u_char*>(&entry.erf));
    }
    if (written > 0 && pcap_dump_flush(file_.get()) != 0 && !std::exchange(complained_, true))
        log::error("cannot write the capture {}: {}; it is incomplete", path_, rte_strerror(errno));
    return written > 0;
}

}  // namespace ipath
