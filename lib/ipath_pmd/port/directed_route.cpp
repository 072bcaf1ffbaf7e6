#include "ipath/ipath_pmd/port/directed_route.hpp"

namespace ipath {
namespace {

using Kind = DirectedStep::Kind;

// The directed part is over. Any LID-routed part that follows starts here.
DirectedStep leave_directed_part(Lid rest, bool may_forward) {
    if (rest == Lid::permissive) return {Kind::deliver};
    return {.kind = may_forward ? Kind::route_by_lid : Kind::discard, .lid = rest};
}

DirectedStep step_out(Smp& smp, bool may_forward, std::optional<uint8_t> entry) {
    const unsigned pointer = smp.hop_pointer();
    const unsigned count = smp.hop_count();
    if (pointer > count) return {Kind::deliver};
    if (pointer > 0 && entry) smp.return_path[pointer] = *entry;
    smp.set_hops(pointer + 1, count);
    if (pointer == count) return leave_directed_part(smp.directed_dlid.get(), may_forward);
    return {may_forward ? Kind::exit_by_port : Kind::discard, smp.initial_path[pointer + 1]};
}

DirectedStep step_back(Smp& smp, bool may_forward) {
    const unsigned pointer = smp.hop_pointer();
    if (pointer == 0) return {Kind::deliver};
    smp.set_hops(pointer - 1, smp.hop_count());
    if (pointer == 1) return leave_directed_part(smp.directed_slid.get(), may_forward);
    return {may_forward ? Kind::exit_by_port : Kind::discard, smp.return_path[pointer - 1]};
}

}  // namespace

DirectedStep take_directed_step(Smp& smp, NodeType node, std::optional<uint8_t> entry) {
    if (smp.hop_count() >= UMAD_SMP_MAX_HOPS || smp.hop_pointer() > smp.hop_count() + 1) return {};
    const bool may_forward = node == NodeType::ib_switch || !entry;
    return smp.is_returning() ? step_back(smp, may_forward) : step_out(smp, may_forward, entry);
}

}  // namespace ipath
