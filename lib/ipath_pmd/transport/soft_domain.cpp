#include "ipath/ipath_pmd/transport/soft_domain.hpp"

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"
#include "ipath/ipath_pmd/transport/qp_attributes.hpp"

namespace ipath {
namespace {

class SoftRegion final : public MemoryRegion {
public:
    SoftRegion(ControlLoop& loop, std::shared_ptr<Regions> regions, const Region& region)
        : loop_{loop}, regions_{std::move(regions)}, region_{region} {
        regions_->add(region_);
    }

    // The owner may free the memory next, so this waits for bursts that have seen the key.
    ~SoftRegion() override {
        regions_->remove(region_);
        loop_.readers().synchronize();
    }

    [[nodiscard]] uint32_t lkey() const override { return region_.key; }
    [[nodiscard]] uint32_t rkey() const override { return region_.key; }

private:
    ControlLoop& loop_;
    std::shared_ptr<Regions> regions_;
    Region region_;
};

class SoftAddressHandle final : public AddressHandle {
public:
    explicit SoftAddressHandle(const ibv_ah_attr& attributes) : address_{{}, attributes} {}
    ibv_ah* get() override { return &address_; }

private:
    SoftAddress address_;
};

}  // namespace

std::unique_ptr<MemoryRegion> SoftDomain::register_memory(MutableBytes memory, unsigned access) {
    constexpr unsigned remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr unsigned known = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | remote_changes;
    if ((access & ~known & ~unsigned{IBV_ACCESS_OPTIONAL_RANGE}) != 0)
        throw SetupError{"the software HCA lacks one of these access flags",
                         "use IBV_ACCESS_LOCAL_WRITE and IBV_ACCESS_REMOTE_READ, _WRITE and _ATOMIC"};
    if ((access & remote_changes) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0)
        throw SetupError{"a region that peers may change must be locally writable",
                         "add IBV_ACCESS_LOCAL_WRITE"};
    return std::make_unique<SoftRegion>(
        port_.loop(), regions_,
        Region{.access = access, .start = reinterpret_cast<uintptr_t>(memory.data()), .size = memory.size()});
}

std::unique_ptr<AddressHandle> SoftDomain::create_ah(const ibv_ah_attr& attributes) {
    check_address(attributes, port_.attributes());
    if (is_multicast(Lid{attributes.dlid}) && attributes.is_global == 0)
        throw SetupError{"a multicast address needs its MGID", "set is_global and grh.dgid"};
    return std::make_unique<SoftAddressHandle>(attributes);
}

std::unique_ptr<ProtectionDomain> SoftPort::open_domain() { return std::make_unique<SoftDomain>(*this); }

}  // namespace ipath
