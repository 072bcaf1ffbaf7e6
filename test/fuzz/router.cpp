// The router between fake links. `router` starts from packets, and `control` from requests on its socket and
// from reloads. Every packet is accounted for, and all that leaves is well formed and fits its link.
#include <sys/socket.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"

#include "control/captures.hpp"
#include "control/commands.hpp"
#include "control/report.hpp"
#include "forgery.hpp"
#include "target.hpp"
#include "unit/router/rig.hpp"

namespace ipath::fuzz {
namespace {

using namespace router;  // NOLINT(google-build-using-namespace)

enum class Action : uint8_t { arrive, queue, toggle_link, request, reload, count };

// The rest of the step is the packet.
struct Arrival {
    uint8_t port = 0;
    uint8_t repair = 1;
    uint8_t copies = 0;
    uint8_t first_size = 0;
    uint16_t padding = 0;
    uint8_t is_multicast = 0;
    uint8_t is_mistyped = 0;
};

// A capture would create any file that the fuzzer names, and its filter would look up host names.
bool may_start_capture(std::string_view request) {
    return std::ranges::any_of(std::array{"start", "\\u006", "\\u007"},
                               [&](const char* word) { return request.find(word) != request.npos; });
}

class Rig final : public RouterTest {
public:
    static std::string config() {
        return three_ports("clamp_mss = true") + R"(
[[route]]
to = "198.19.0.0/16"
via = ["198.18.1.2", "198.18.2.2"]
[[route]]
to = "2001:db8:8000::/33"
via = "fe80::2"
port = "b"
[[route]]
to = "198.19.9.0/24"
type = "blackhole"
)";
    }

    void run(Bytes input) {
        std::vector<Step> steps = steps_of(input);
        start(config(), steps.front().flag() ? std::vector{1U, 2U} : std::vector{1U});
        play_in(*this, steps);
        check_output();
        TearDown();
        router_.reset();
        loop_.readers().drain();
        REQUIRE(rte_mempool_full(pool_.get()));
    }

    void play(Step& step) {
        const auto action = step.choose<Action>();
        if (action == Action::request) return request(step.rest());
        if (action == Action::reload) return reload(step.rest());
        const auto arrival = step.take<Arrival>();
        const auto ports = router_->ports();
        const std::string& port = ports[arrival.port % ports.size()]->name();
        if (action == Action::toggle_link) return link(port).set_up(!link(port).is_up());
        arrive(port, arrival, step.rest());
        if (action == Action::arrive) check_output();
    }

private:
    void TestBody() override {}

    void arrive(const std::string& port, const Arrival& arrival, Buffer bytes) {
        bytes.resize(bytes.size() + arrival.padding % 4096);
        if (arrival.repair % 2 != 0) repair_ip(bytes);
        const bool v6 = (!bytes.empty() && bytes[0] >> 4 == 6) != (arrival.is_mistyped == 1);
        for (size_t i = 0; i <= arrival.copies % 10U && rte_mempool_avail_count(pool_.get()) > 2048; ++i) {
            rte_mbuf* packet = queue(port, {});
            // The data path reads a fixed header's fields before it has checked the length.
            fill_exactly(packet, bytes, arrival.first_size, sizeof(inet::Ipv6Header));
            packet->packet_type = v6 ? RTE_PTYPE_L3_IPV6 : RTE_PTYPE_L3_IPV4;
            if (arrival.is_multicast == 1) packet->ol_flags |= inet::link_multicast_flag;
        }
    }

    void check_output() {
        settle();
        for (const RoutedPort* port : router_->ports())
            for (const Packet& packet : sent(port->name())) {
                const bool v4 = inet::is_ipv4(&packet.at(0));
                REQUIRE(packet.size() >= (v4 ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header)) &&
                        packet.size() <= port->interface().mtu());
                REQUIRE(inet::is_host_address(inet::source_of(packet.data())));
                if (v4) {
                    const auto ip = load<inet::Ipv4Header>(packet.data());
                    REQUIRE(ip.ttl > 0 && ip.total_length.get() == packet.size() &&
                            ip.size() <= packet.size());
                    REQUIRE(inet::internet_checksum(Bytes{packet}.first(ip.size())) == 0);
                } else {
                    const auto ip = load<inet::Ipv6Header>(packet.data());
                    REQUIRE(ip.hop_limit > 0 && ip.payload_length.get() + sizeof ip == packet.size());
                }
            }
    }

    // A refused configuration changes nothing.
    void reload(const Buffer& text) {
        check_output();
        const Config before = router_->config();
        try {
            apply({text.begin(), text.end()});
        } catch (const SetupError&) {
            REQUIRE(router_->config() == before);
        }
    }

    // A line is answered with one error, or with a table and its end.
    void request(const Buffer& bytes) {
        Captures captures{*router_};
        Commands commands{*router_, captures, [this] { apply(config()); }};
        check_output();
        const TemporaryFolder folder;
        const ControlSocket server{loop_, folder / "control", [&](std::string_view line) {
                                       return commands.run(may_start_capture(line) ? "" : line);
                                   }};
        const FileDescriptor client = ControlSocket::connect(server.path());
        REQUIRE(send(client.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes));
        shutdown(client.get(), SHUT_WR);
        std::string answer;
        const auto has_ended = [&] {
            std::array<char, 4096> block;
            const ssize_t size = recv(client.get(), block.data(), block.size(), MSG_DONTWAIT);
            if (size > 0) answer.append(block.data(), size);
            return size == 0 || (size < 0 && errno != EAGAIN);
        };
        REQUIRE(loop_.run_until(has_ended, 1s));
        if (std::ranges::count(bytes, '\n') == 0 || bytes.size() > ControlSocket::max_request) return;
        REQUIRE(answer.starts_with(R"({"error":)")
                    ? answer.find('\n') == answer.size() - 1
                    : answer.starts_with(R"({"columns":)") && answer.ends_with("\nnull\n"));
    }
};

void run(Bytes input) { shared<Rig>().run(input); }

std::vector<Script> packet_seeds() {
    std::vector<Script> all;
    const auto add = [&](const Buffer& packet, uint16_t padding = 0) {
        all.emplace_back()(all.size() % 4 == 0)(
            Action::arrive, Arrival{.copies = uint8_t(all.size() % 2 * 8), .padding = padding}, packet);
    };
    for (const Sample& sample : samples(inet::LinkAddress::of(Buffer(6, 2)), 2, 1)) add(sample.body);
    const Packet syn{0, 1, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0x60, 2, 0, 0, 0, 0, 0, 0, 2, 4, 0x23, 0};
    for (const char* to : {"198.18.1.2", "198.18.2.2", "198.19.0.1", "198.19.9.1", "198.18.1.255",
                           "2001:db8:1::2", "2001:db8:2::2", "2001:db8:8000::1", "2001:db8:7::1"}) {
        const char* from = inet::IpAddress::parse(to).is_v4() ? "198.18.0.2" : "2001:db8::2";
        add(Datagram{.from = from, .to = to, .protocol = inet::Protocol::tcp, .payload = syn}.bytes());
        add(Datagram{.from = from, .to = to}.bytes(), 1500);
    }
    add(Datagram{.ttl = 1}.bytes());
    add(Datagram{.options = {1, 7, 7, 4, 0, 0, 0, 0, 0x94, 4, 0, 0}}.bytes(), 3000);
    return all;
}

std::vector<Script> request_seeds() {
    std::vector<Script> all;
    const auto add = [&](const std::string& fields) -> Script& {
        return all.emplace_back()(0)(Action::request, R"({"command":)" + fields + "}\n");
    };
    for (const std::string_view name : report_names()) add(R"("show","what":")" + std::string{name} + '"');
    add(R"("show","what":"routes","subject":"198.19.0.1")");
    add(R"("route add","to":"198.19.1.0/25","via":["198.18.1.3","198.18.2.3"])")(
        Action::arrive, Arrival{}, Datagram{.to = "198.19.1.1"}.bytes());
    add(R"("route add","to":"2001:db8:9::/127","type":"unicast","via":["fe80::1%b"],"port":"b")");
    add(R"("route delete","to":"198.19.9.0/24")");
    add(R"("neighbor add","address":"198.18.0.9","mac":"02:00:00:00:00:09")")(
        Action::request, R"({"command":"neighbor delete","address":"198.18.0.9"})"
                         "\n");
    add(R"("capture stop","port":"a")");
    add(R"("reload")");
    all.emplace_back()(1)(Action::reload,
                          Rig::config() + "[[port]]\nname = \"d\"\nparent = \"a\"\nvlan = 5\nlcores = [2]\n")(
        Action::arrive, Arrival{}, Datagram{}.bytes());
    return all;
}

const Target packets{"router", run, packet_seeds};
const Target requests{"control", run, request_seeds};

}  // namespace
}  // namespace ipath::fuzz
