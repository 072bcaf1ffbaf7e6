#include "control/captures.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <pcap/pcap.h>
#include <rte_cycles.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

#include "config/rules.hpp"
#include "control/router.hpp"

namespace ipath::router {
namespace {

constexpr uint16_t snap_length = 2048;
constexpr unsigned backlog = 2047;

struct PcapFree {
    void operator()(pcap_t* format) const { pcap_close(format); }
    void operator()(pcap_dumper_t* file) const { pcap_dump_close(file); }
    void operator()(bpf_program* program) const { pcap_freecode(program); }
};

}  // namespace

// Workers filter and copy, and control writes the file.
class Captures::Recorder final : public Observer {
public:
    Recorder(ControlLoop& loop, RoutedPort& port, const CaptureOptions& options)
        : loop_{loop}, port_{port}, options_{options} {
        if (pcap_compile(format_.get(), &program_, options.filter.c_str(), 1, PCAP_NETMASK_UNKNOWN) != 0)
            throw SetupError{
                fmt::format("{} is not a filter: {}", quote(options.filter), pcap_geterr(format_.get())),
                "see pcap-filter(7); packets start at their IP header"};
        filter_.reset(&program_);
        const int fd = open(options.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
        if (fd >= 0) file_.reset(pcap_dump_fopen(format_.get(), fdopen(fd, "w")));
        if (!file_)
            throw SetupError::from_errno(errno, "create " + options.path,
                                         "name a new file in a folder that the router can write");
        poller_ = loop.poll([this] { return write_queued(); });
        port.set_observer(this);
    }
    ~Recorder() { finish(); }

    void observe(Burst packets) override {
        std::array<Copy, max_burst> copies;
        size_t count = 0;
        size_t missed = 0;
        for (const rte_mbuf* packet : packets) {
            if (bpf_filter(program_.bf_insns, first_segment(packet).data(), packet->pkt_len,
                           packet->data_len) == 0)
                continue;
            rte_mbuf* copy =
                count < copies.size() ? rte_pktmbuf_copy(packet, pool_.get(), 0, snap_length) : nullptr;
            if (copy == nullptr)
                ++missed;
            else
                copies[count++] = {copy, rte_get_tsc_cycles(), packet->pkt_len};
        }
        // The ring has room for every mbuf of the pool.
        if (count > 0)
            rte_ring_mp_enqueue_bulk_elem(queue_.get(), copies.data(), sizeof(Copy), count, nullptr);
        if (missed > 0) missed_ += missed;
    }

    Report::Row finish() {
        detach();
        loop_.readers().synchronize();
        while (write_queued()) continue;
        return {options_.path, written_, missed_.load(), failure_};
    }

private:
    struct Copy {
        rte_mbuf* packet;
        uint64_t cycles;
        uint32_t original_size;
    };

    void detach() { port_.set_observer(nullptr); }

    bool write_queued() {
        std::array<Copy, max_burst> copies;
        const size_t count =
            rte_ring_sc_dequeue_burst_elem(queue_.get(), copies.data(), sizeof(Copy), copies.size(), nullptr);
        const auto now = std::chrono::system_clock::now().time_since_epoch();
        const uint64_t cycles = rte_get_tsc_cycles();
        for (const Copy& copy : std::span{copies}.first(count)) {
            const Owned<rte_mbuf> packet{copy.packet};
            if (written_ >= options_.limit) continue;
            const auto time =
                now - std::chrono::duration_cast<Duration>(1.0s * double(int64_t(cycles - copy.cycles)) /
                                                           double(rte_get_tsc_hz()));
            const pcap_pkthdr header{{time / 1s, time % 1s / 1us}, packet->data_len, copy.original_size};
            pcap_dump(reinterpret_cast<u_char*>(file_.get()), &header, first_segment(packet.get()).data());
            ++written_;
        }
        if (failure_.index() == 0 && pcap_dump_flush(file_.get()) != 0) {
            failure_ = SetupError::from_errno(errno, "write " + options_.path).what();
            log::error("{}", std::get<std::string>(failure_));
        }
        if (written_ >= options_.limit || failure_.index() != 0) detach();
        return count > 0;
    }

    ControlLoop& loop_;
    RoutedPort& port_;
    CaptureOptions options_;
    std::unique_ptr<pcap_t, PcapFree> format_{pcap_open_dead(DLT_RAW, snap_length)};
    bpf_program program_{};
    std::unique_ptr<bpf_program, PcapFree> filter_;
    // Its own, so that a slow disk cannot take mbufs from forwarding.
    Owned<rte_mempool> pool_ = make_pool("capture", backlog, snap_length, SOCKET_ID_ANY);
    Owned<rte_ring> queue_ = make_ring(backlog, sizeof(Copy), SOCKET_ID_ANY, RING_F_SC_DEQ);
    std::unique_ptr<pcap_dumper_t, PcapFree> file_;
    uint64_t written_ = 0;
    Report::Cell failure_;
    alignas(cache_line) std::atomic<uint64_t> missed_{0};
    Subscription poller_;
};

Captures::Captures(Router& router)
    : loop_{router.loop()},
      closing_{router.on_closing([this](RoutedPort& port) { recorders_.erase(&port); })} {}

Captures::~Captures() = default;

void Captures::start(RoutedPort& port, const CaptureOptions& options) {
    if (recorders_.contains(&port))
        throw SetupError{fmt::format("port {} has a capture already", quote(port.name())), "stop that first"};
    recorders_.emplace(&port, std::make_unique<Recorder>(loop_, port, options));
}

Report Captures::stop(RoutedPort& port) {
    const auto recorder = recorders_.extract(&port);
    if (!recorder)
        throw SetupError{fmt::format("port {} has no capture", quote(port.name())), "start one first"};
    return Report::of({{"file"}, {"packets"}, {"missed"}, {"error"}}, {recorder.mapped()->finish()});
}

}  // namespace ipath::router
