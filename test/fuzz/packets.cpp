// The parsers that keep no state. What one accepts must survive being written again, or translated and back.
#include "ipath/inet/arp.hpp"
#include "ipath/inet/icmp.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/inet/steering.hpp"
#include "ipath/ipath_pmd/wire/crc.hpp"
#include "ipath/ipath_pmd/wire/crc_paths.hpp"
#include "ipath/ipath_pmd/wire/packet.hpp"
#include "ipath/ipoib/ethdev/snooping.hpp"

#include "forgery.hpp"
#include "support/pool.hpp"
#include "support/roce_packets.hpp"
#include "target.hpp"

namespace ipath::fuzz {
namespace {

using namespace inet;  // NOLINT(google-build-using-namespace)

enum class Format : uint8_t { infiniband, roce, ip, count };

void check_crcs_of(const Buffer& packet) {
    static const std::vector<CrcPath> paths = crc_paths();
    for (const CrcPath& path : paths) {
        REQUIRE(path.compute(packet) == PortableCrcs::compute(packet));
        REQUIRE(path.continue_icrc(1, packet) == PortableCrcs::continue_icrc(1, packet));
    }
}

void check_rebuilding(const Buffer& packet, const PacketView& view) {
    HeaderTemplate::Fields fields{view.lrh.slid.get(), view.lrh.dlid.get(),   view.lrh.sl(), {},
                                  view.bth.pkey.get(), view.bth.dest_qp.get()};
    if (const auto& grh = view.grh)
        fields.global = {grh->sgid, grh->dgid, grh->flow_label(), grh->traffic_class(), grh->hop_limit};
    const HeaderTemplate headers{fields};
    const Bytes rest = Bytes{packet}.subspan(headers.size(), packet.size() - headers.size() - view.bth.pad());
    Buffer again(headers.packet_size(rest.size()));
    std::ranges::copy(rest, headers.stamp(again.data(), view.bth.opcode, view.bth.psn.get(), rest.size()));

    const auto second = parse_packet(again);
    REQUIRE(second && again.size() == packet.size() && buffer_of(second->payload) == buffer_of(view.payload));
    REQUIRE(second->bth.psn == view.bth.psn && second->bth.dest_qp == view.bth.dest_qp);
    REQUIRE(!view.grh || buffer_of(bytes_of(*second->grh)) == buffer_of(bytes_of(*view.grh)));
}

void check_infiniband(const Buffer& packet) {
    if (packet.size() >= sizeof(Lrh) + sizeof(Bth) && packet.size() % 4 == 0) check_crcs_of(packet);
    const auto view = parse_packet(packet);
    if (!view) return;
    check_rebuilding(packet, *view);
    if (!view->grh || IpAddress{view->grh->sgid.bytes}.family() != IpAddress{view->grh->dgid.bytes}.family())
        return;
    const auto back = test::from_ip(buffer_of(test::to_ip(packet)));
    REQUIRE(back && std::ranges::equal(Bytes{*back}.subspan(sizeof(Lrh) + sizeof(Grh)),
                                       Bytes{packet}.subspan(sizeof(Lrh) + sizeof(Grh))));
    REQUIRE(parse_packet(*back).value().grh->sgid == view->grh->sgid);
}

void check_resolution(const Buffer& packet, uint8_t link_size, uint8_t other_size) {
    if (const auto arp = ArpMessage::parse(packet, link_size))
        REQUIRE(ArpMessage::parse(arp->build(), link_size) == arp);
    const auto resize = [&](const LinkAddress& address) {
        Buffer bytes = buffer_of(address.wire());
        bytes.resize(other_size);
        return LinkAddress::of(bytes);
    };
    const auto translated = translate_nd(packet, link_size, resize);
    auto message = NdMessage::parse(packet, link_size);
    if (!message) return;
    if (message->type == NdType::neighbor_solicitation || message->type == NdType::neighbor_advertisement)
        REQUIRE(NdMessage::parse(message->build(), link_size) == message);
    if (message->link_address) message->link_address = resize(*message->link_address);
    REQUIRE(translated && NdMessage::parse(*translated, other_size) == message);
}

void require_intact(const Owned<rte_mbuf>& answer, size_t longest) {
    if (!answer) return;
    const Buffer bytes = test::contents(answer.get());
    Buffer repaired = bytes;
    repair_ip(repaired);
    REQUIRE(repaired == bytes && bytes.size() <= longest);
}

void check_ip(const Buffer& packet, size_t first_size, IcmpError::Kind error) {
    struct SmallMbufs : test::Pool {
        SmallMbufs() : Pool{255, 256} {}
    };
    const test::Pool& pool = shared<SmallMbufs>();
    for (const EtherType type : {EtherType::ipv4, EtherType::ipv6})
        std::ignore = flow_hash(type, packet), std::ignore = is_address_resolution(type, packet);
    check_resolution(packet, 6, 20);
    check_resolution(packet, 20, 6);
    {
        const auto chain = exact_packet(pool.get(), packet, first_size);
        for (const auto& membership : ipoib::ethdev::memberships_in(chain.get(), 0))
            REQUIRE(membership.group.is_multicast() && ipoib::ethdev::is_membership_report(chain.get(), 0));
        const bool v4 = !packet.empty() && is_ipv4(packet.data());
        const IpAddress own = IpAddress::parse(v4 ? "198.18.0.1" : "2001:db8::1");
        require_intact(make_echo_reply(pool.get(), chain.get(), own), packet.size());
        if (may_send_error(chain.get(), error, false))
            require_intact(make_icmp_error(pool.get(), chain.get(), own, {error, 1280}), v4 ? 576 : 1280);
    }
    REQUIRE(rte_mempool_full(pool.get()));
}

void run(Bytes input) {
    Step step{input};
    const auto format = step.choose<Format>();
    const bool repair = step.flag();
    const size_t first_size = step.byte();
    const auto error = IcmpError::Kind(step.byte() % (raw(IcmpError::Kind::parameter_problem) + 1));
    Buffer packet = step.rest();
    if (format == Format::infiniband) return check_infiniband(repair ? sealed(packet) : packet);
    if (repair) repair_ip(packet);
    if (format == Format::ip) return check_ip(packet, first_size, error);
    const auto translated = test::from_ip(packet);
    if (!translated) return;
    REQUIRE(sealed(*translated) == *translated);
    check_infiniband(*translated);
}

std::vector<Script> seeds() {
    std::vector<Script> all;
    const auto add = [&](Format format, const Buffer& packet) {
        all.emplace_back()(format, true, 0, 0, packet);
    };
    for (const char* gid : {"", "198.18.0.1", "2001:db8::1"}) {
        HeaderTemplate::Fields fields{
            .slid = Lid{1}, .dlid = Lid{2}, .pkey = Pkey::default_full, .dest_qp = Qpn{7}};
        if (*gid != 0) fields.global = {{IpAddress::parse(gid).bytes}, {IpAddress::parse(gid).bytes}};
        for (const size_t size : {21, 600, 4096}) {
            const Buffer packet = make_datagram(HeaderTemplate{fields}, Qkey{1}, Qpn{8}, Buffer(size, 1));
            add(Format::infiniband, packet);
            if (fields.global) add(Format::roce, test::to_ip(packet));
        }
    }
    for (const size_t link_size : {6, 20})
        for (const Sample& sample : samples(LinkAddress::of(Buffer(link_size, 2)), 2, 1))
            add(Format::ip, sample.body);
    return all;
}

const Target target{"packets", run, seeds};

}  // namespace
}  // namespace ipath::fuzz
