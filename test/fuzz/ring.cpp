// A record ring whose other end writes anywhere in it. Until it does, packets arrive whole and in order;
// after that, neither side leaves the ring or runs for ever.
#include "ipath/ipath_pmd/link/inspector.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"

#include "target.hpp"
#include "unit/link/numbered_packets.hpp"

namespace ipath::fuzz {
namespace {

enum class Action : uint8_t { write, read, discard, scribble, move_produced, move_consumed, count };

class Ring {
public:
    explicit Ring(Step& step)
        : stores_{RingWriter::Stores(step.byte() % 3)}, crcs_{step.byte() % 8 == 1 ? &inspector_ : nullptr} {
        inspector_.use_crcs(true);
        std::memset(static_cast<void*>(&memory_), 0, sizeof memory_);
    }

    void play(Step& step) {
        const auto action = step.choose<Action>();
        honest_ &= action < Action::scribble;
        const int32_t amount = step.take<int32_t>();
        switch (action) {
        case Action::write:
            return write(uint16_t(amount), step.take<uint16_t>());
        case Action::read:
            return read(uint16_t(amount), Verdict(step.byte() % 3));
        case Action::discard:
            read_ += reader_.discard();
            return;
        case Action::move_produced:
            memory_.produced += amount;
            return;
        case Action::move_consumed:
            memory_.consumed += amount;
            return;
        default:
            for (uint32_t at = memory_.produced - amount; const uint8_t byte : step.rest())
                *memory_.at(at++) = byte;
        }
    }

    void finish() {
        read(SIZE_MAX, Verdict::more);
        REQUIRE(!honest_ || (!broken_ && read_ == written_));
    }

private:
    // A packet has its number at both ends, which is where a fault in wrapping or staging would show.
    void write(size_t count, size_t size) {
        size = min_packet_size + size % (max_packet_size - crcs_size - min_packet_size + 4) / 4 * 4;
        const size_t cost = record_size(size) * (crcs_ != nullptr ? 8 : 1) + 256;
        for (; count > 0 && budget_ >= cost; --count, budget_ -= cost) {
            uint8_t* packet = writer_.push(size);
            if (packet == nullptr) break;
            store(packet, Lrh{.words = uint16_t((size + icrc_size) / 4)});
            store(packet + sizeof(Lrh), written_);
            store(packet + size - sizeof written_, written_);
            ++written_;
        }
        writer_.flush();
    }

    void read(size_t count, Verdict last) {
        auto consume = [&](Bytes packet) {
            REQUIRE(packet.size() >= min_packet_size && packet.size() + crcs_size <= max_packet_size);
            REQUIRE(packet.data() >= memory_.records.begin() &&
                    packet.data() + packet.size() + crcs_size <= memory_.records.end());
            REQUIRE(!honest_ || (load<uint32_t>(&packet[sizeof(Lrh)]) == read_ &&
                                 load<uint32_t>(packet.last(4).data()) == read_));
            const Verdict verdict = --count == 0 && last != Verdict::more ? last
                                    : count == 0                          ? Verdict::enough
                                                                          : Verdict::more;
            read_ += uint32_t{verdict != Verdict::later};
            return verdict;
        };
        while (count > 0 && !reader_.is_drained())
            if (reader_.has_packets()) reader_.drain(consume);
    }

    RingMemory& memory_ = shared<RingMemory>();
    Inspector inspector_;
    RingWriter::Stores stores_;
    Inspector* crcs_;
    std::atomic<bool> broken_{false};
    RingWriter writer_{memory_, crcs_, broken_, stores_};
    RingReader reader_{memory_, crcs_, broken_};
    bool honest_ = true;
    uint32_t written_ = 0;
    uint32_t read_ = 0;
    // In bytes: a few laps, or one with CRCs.
    size_t budget_ = 10 * size_t{RingMemory::capacity};
};

std::vector<Script> seeds() {
    std::vector<Script> all;
    for (const int stores : {0, 1, 2})
        for (const bool crcs : {false, true}) {
            Script lap;
            lap(stores, crcs)(Action::write, 250U, uint16_t{4000})(Action::read, 250U)(Action::write, 20U,
                                                                                       uint16_t{2000});
            all.push_back(lap);
            all.emplace_back(lap)(Action::scribble, 2032U, Bytes{test::numbered_packet(1)});
            all.emplace_back(lap)(Action::move_produced, 32U);
            all.emplace_back(lap)(Action::move_consumed, 32U)(Action::write, 300U, uint16_t{4000});
        }
    return all;
}

const Target target{"ring", play<Ring>, seeds};

}  // namespace
}  // namespace ipath::fuzz
