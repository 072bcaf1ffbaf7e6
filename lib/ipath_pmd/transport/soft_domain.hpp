#pragma once

#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/ipath_pmd/transport/regions.hpp"

namespace ipath {

// What an ibv_ah of the software HCA points to.
struct SoftAddress : ibv_ah {
    ibv_ah_attr attributes;
};

inline const ibv_ah_attr& address_in(const ibv_ah* handle) {
    return static_cast<const SoftAddress*>(handle)->attributes;
}

class SoftDomain final : public ProtectionDomain {
public:
    explicit SoftDomain(Port& port) : port_{port} {}

    std::unique_ptr<MemoryRegion> register_memory(MutableBytes memory, unsigned access) override;
    std::unique_ptr<AddressHandle> create_ah(const ibv_ah_attr& attributes) override;

    [[nodiscard]] const Port& port() const { return port_; }
    // QPs share them, since a worker lets go of a QP some time after its handle has gone.
    [[nodiscard]] std::shared_ptr<const Regions> regions() const { return regions_; }

private:
    Port& port_;
    std::shared_ptr<Regions> regions_ = std::make_shared<Regions>();
};

}  // namespace ipath
