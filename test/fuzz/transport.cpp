// The RC, UC and UD state machines, under classic verbs and the connected channel. The fuzzer is the peer,
// and decides what the program posts. PSNs, keys and addresses are relative to the right ones.
#include "ipath/core/error.hpp"

#include "transport_user.hpp"

namespace ipath::fuzz {
namespace {

using Window = TransportUser::Window;

enum class Kind : uint8_t { rc, uc, ud, sending_channel, receiving_channel, count };
enum class Action : uint8_t { packet, send, post_receive, wait, end_window, move, hold_polls, count };

struct Settings {
    uint8_t mtu = 0;
    uint8_t rd_atomic = 2;
    uint8_t retries = 2;
    uint8_t global = 0;
    uint8_t shares_receives = 0;
};

// The rest of its step is patches.
struct Forgery {
    Opcode opcode;
    int8_t psn_offset = 0;
    uint16_t payload = 0;
    uint16_t length = 0;  // Or, from 0xff00 on, close to 2^32.
    int16_t offset = 0;
    uint8_t window = 0;
    uint8_t syndrome = 0;
    uint8_t plane_offset = 0;
    // Unpatched copies that go ahead of it, with the PSNs before its own.
    uint8_t leaders = 0;
};

class Connected {
public:
    explicit Connected(Step& step) {
        const auto kind = step.choose<Kind>();
        const auto asked = step.take<Settings>();
        const bool is_channel = kind >= Kind::sending_channel;
        type_ = kind == Kind::uc ? IBV_QPT_UC : kind == Kind::ud ? IBV_QPT_UD : IBV_QPT_RC;
        user_ = is_channel ? make_channel_user(station_, kind == Kind::sending_channel)
                           : make_verbs_user(station_, type_, asked.shares_receives % 2 != 0);
        const Gid gid = station_.port->attributes().gids.front();
        fields_ = {.slid = Station::lid,
                   .dlid = Station::lid,
                   .pkey = Pkey::default_full,
                   .dest_qp = user_->qp().qpn()};
        if (asked.global % 2 != 0) fields_.global = GlobalRoute{gid, gid};
        settings_ = {.address = to_ah_attr({.dlid = Station::lid, .global = fields_.global},
                                           station_.port->attributes()),
                     .remote_qpn = station_.peer.qpn(),
                     .send_psn = first_psn,
                     .receive_psn = first_psn,
                     .mtu = ibv_mtu(IBV_MTU_256 + asked.mtu % 5),
                     .access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
                     .rd_atomic = uint8_t(is_channel ? 0 : asked.rd_atomic % 17),
                     .timeout = 10,
                     .retry_cnt = uint8_t(asked.retries % 8),
                     .rnr_retry = uint8_t(asked.retries % 8)};
        bring_up(user_->qp(), type_, settings_);
    }

    void play(Step& step) {
        switch (step.choose<Action>()) {
        case Action::packet:
            forge(step);
            break;
        case Action::send:
            user_->send(step);
            break;
        case Action::post_receive:
            user_->post_receive(step);
            break;
        case Action::wait:
            station_.loop.run_for(budget_.spend(step));
            break;
        case Action::end_window:
            user_->end_window(step.choose<Window>());
            break;
        case Action::move:
            move(step);
            break;
        default:
            polling_ = !polling_;
        }
        if (polling_) poll();
    }

    void finish() {
        poll();
        user_->qp().modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
        poll();
        poll();
        user_->require_flushed();
        user_.reset();
        station_.drain();
        station_.peer.receive([](const PacketView&) {});
        REQUIRE(rte_mempool_full(station_.pool.get()));
    }

private:
    // Just before the wrap.
    static constexpr Psn first_psn{0xff'fffd};

    void move(Step& step) {
        constexpr std::array states{IBV_QPS_SQD, IBV_QPS_RTS, IBV_QPS_ERR};
        try {
            user_->qp().modify({.qp_state = step.among(states)}, IBV_QP_STATE);
        } catch (const SetupError& refusal) {
            REQUIRE(refusal.code() != 0);
        }
    }

    [[nodiscard]] Buffer extensions(const Forgery& forgery) const {
        using enum Operation;
        const ibv_sge window = user_->window(Window(forgery.window % raw(Window::count)));
        const uint64_t address = window.addr + forgery.offset;
        const uint32_t length = forgery.length >= 0xff00 ? 0xffff'0000 | forgery.length : forgery.length;
        const Operation operation = operation_of(forgery.opcode);
        Buffer bytes;
        if (service_of(forgery.opcode) == Service::ud) {
            bytes = buffer_of(bytes_of(Deth{.qkey = Qkey{}, .source_qp = station_.peer.qpn()}));
        } else if (operation == write_first || (operation >= write_only && operation <= read_request)) {
            bytes = buffer_of(bytes_of(Reth{address, window.lkey, length}));
        } else if (operation >= compare_swap) {
            bytes = buffer_of(bytes_of(AtomicEth{address, window.lkey, 1, 0x0101'0101'0101'0101}));
        } else if (operation > read_request && operation != read_response_middle) {
            bytes = buffer_of(bytes_of(Aeth{forgery.syndrome, length}));
        }
        return bytes;
    }

    void forge(Step& step) {
        const auto forgery = step.take<Forgery>();
        const bool answers = is_response(forgery.opcode);
        Psn psn = (answers ? unanswered_ : Psn{user_->qp().query().rq_psn}) + forgery.psn_offset;

        const HeaderTemplate headers{fields_};
        const Buffer extension = extensions(forgery);
        const uint32_t rest = extension.size() + forgery.payload % (max_payload + 16);
        Buffer packet(headers.packet_size(rest), 4);
        for (int left = forgery.leaders % 8; left >= 0; --left, psn = psn + 1) {
            std::ranges::copy(extension, headers.stamp(packet.data(), forgery.opcode, psn, rest));
            if (left > 0) station_.peer.send(plane_of(forgery.opcode), fields_.dest_qp, packet);
        }
        if (answers) unanswered_ = psn;
        step.patch(MutableBytes{packet}.first(headers.size() + extension.size()));
        packet = sealed(packet);

        // A peer can write a packet to any ring.
        const auto plane = Plane((raw(plane_of(forgery.opcode)) + forgery.plane_offset) % plane_count);
        const bool must_count = polling_ && plane == Plane::request && !parse_packet(packet);
        const uint64_t drops = must_count ? user_->drops() : 0;
        if (!station_.peer.send(plane, fields_.dest_qp, packet) || !must_count) return;
        for (int round = 0; round < 512 && user_->drops() == drops; ++round) poll();
        REQUIRE(user_->drops() > drops);
    }

    void poll() {
        user_->poll();
        station_.peer.receive([this](const PacketView& packet) {
            REQUIRE(type_ == IBV_QPT_UD || packet.payload.size() <= mtu_bytes(settings_.mtu));
            // An atomic can leave any one byte in the open window, but no run of them.
            const Buffer secret(4, TransportUser::secret);
            REQUIRE(memmem(packet.payload.data(), packet.payload.size(), secret.data(), secret.size()) ==
                    nullptr);
        });
    }

    Station& station_ = shared<Station>();
    std::unique_ptr<TransportUser> user_;
    ibv_qp_type type_;
    HeaderTemplate::Fields fields_;
    QueuePairSettings settings_;
    Psn unanswered_ = first_psn;
    TimeBudget budget_{100ms};
    bool polling_ = true;
};

std::vector<Script> seeds() {
    using enum Operation;
    constexpr uint16_t mtu = 256;
    std::vector<Script> all;
    const auto add = [&](Kind kind, std::optional<ibv_wr_opcode> posted, std::vector<Forgery> packets) {
        Script& script = all.emplace_back()(kind, Settings{.global = uint8_t(all.size() % 5 == 0)});
        for (const bool split : {false, true}) {
            script(Action::post_receive, uint16_t{600}, split);
            if (posted)
                script(Action::send, int{*posted}, uint16_t{split ? uint16_t{600} : uint16_t{8}},
                       int{IBV_SEND_SIGNALED}, split);
        }
        const Service service = kind == Kind::uc ? Service::uc : kind == Kind::ud ? Service::ud : Service::rc;
        for (Forgery& packet : packets) {
            packet.opcode = opcode_of(service, operation_of(packet.opcode));
            script(Action::packet, packet);
        }
        script(Action::wait, 3);
    };
    const auto rc = [](Operation operation) { return opcode_of(Service::rc, operation); };
    for (const Kind kind : {Kind::rc, Kind::uc, Kind::ud, Kind::receiving_channel}) {
        add(kind, IBV_WR_SEND,
            {{rc(send_only), 0, 60},
             {.opcode = rc(send_only), .payload = 61, .leaders = 3},
             {rc(send_only_immediate), 0, 8}});
        add(kind, {},
            {{rc(send_first), 0, mtu},
             {rc(send_middle), 0, mtu},
             {rc(send_last), 0, 5},
             {rc(send_last), -1, 5}});
        add(kind, {},
            {{rc(write_first), 0, mtu, 2 * mtu + 8},
             {rc(write_middle), 0, mtu},
             {rc(write_last_immediate), 0, 12}});
    }
    add(Kind::rc, {}, {{rc(write_only), 0, 16, 16, 2036}, {rc(write_only), 1, 16, 16}});
    add(Kind::rc, {}, {{rc(read_request), 0, 0, 600, 0, 1}, {rc(read_request), -2, 0, 300, mtu, 1}});
    add(Kind::rc, {}, {{rc(fetch_add), 0, 0, 0, 8}, {rc(compare_swap)}, {rc(compare_swap), -1}});
    add(Kind::rc, IBV_WR_RDMA_READ,
        {{rc(read_response_only), 0, 8},
         {rc(read_response_first), 0, mtu},
         {rc(read_response_middle), 0, mtu},
         {rc(read_response_last), 0, 88}});
    add(Kind::rc, IBV_WR_ATOMIC_FETCH_AND_ADD,
        {{rc(atomic_acknowledge), 0, 8}, {rc(atomic_acknowledge), 0, 8}});
    for (const Kind kind : {Kind::rc, Kind::sending_channel})
        for (const uint8_t syndrome : {0x02, 0x21, 0x60, 0x62})
            add(kind, syndrome == 0x60 ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND,
                {{.opcode = rc(acknowledge), .syndrome = syndrome},
                 {.opcode = rc(acknowledge), .psn_offset = 2}});
    return all;
}

const Target target{"transport", play<Connected>, seeds};

}  // namespace
}  // namespace ipath::fuzz
