#pragma once

#include <infiniband/umad.h>

#include "ipath/ipath_pmd/port/port.hpp"

// A MAD's address as libibumad has it. Either way, the GID in it is the other end's.
namespace ipath::verbs {

inline ib_mad_addr_t to_umad(const MadAddress& peer) {
    ib_mad_addr_t address{.qpn = htobe32(raw(peer.qpn)),
                          .qkey = htobe32(peer.qpn == Qpn::smi ? 0 : raw(Qkey::gsi)),
                          .lid = htobe16(raw(peer.lid)),
                          .sl = peer.sl,
                          .pkey_index = peer.pkey_index};
    if (peer.global) {
        address.grh_present = 1;
        address.hop_limit = peer.global->hop_limit;
        address.traffic_class = peer.global->traffic_class;
        address.flow_label = htobe32(peer.global->flow_label);
        store(address.gid, peer.global->dgid);
    }
    return address;
}

inline MadAddress from_umad(const ib_mad_addr_t& peer, const PortAttributes& port) {
    MadAddress address{Lid{be16toh(peer.lid)}, Qpn{be32toh(peer.qpn)}, peer.sl, peer.pkey_index};
    if (peer.grh_present != 0)
        address.global = {port.gids[peer.gid_index < port.gids.size() ? peer.gid_index : 0],
                          load<Gid>(peer.gid), be32toh(peer.flow_label), peer.traffic_class, peer.hop_limit};
    return address;
}

}  // namespace ipath::verbs
