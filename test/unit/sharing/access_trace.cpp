#include "access_trace.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <csignal>
#include <fstream>
#include <map>
#include <span>
#include <sstream>

#include <dlfcn.h>
#include <fmt/core.h>
#include <rte_lcore.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "ipath/core/gate.hpp"

namespace ipath::test {
namespace {

constexpr uintptr_t page = 4096;
constexpr uintptr_t huge_page = 512 * page;

struct Mapping {
    uintptr_t start = 0;
    uintptr_t end = 0;
    uintptr_t offset = 0;
    uint64_t inode = 0;
    bool holds_rings = false;
};

struct Access {
    uintptr_t address;
    uintptr_t code;
    size_t lcore;
    bool writes;
};

// What the signal handlers use. It is in memory that is never taken away, and they call no library.
struct Trace {
    static constexpr size_t most_accesses = size_t{1} << 21;
    static constexpr size_t most_pages = 16;  // For one instruction.
    using Line = uint64_t[cache_line / sizeof(uint64_t)];

    size_t lcore;
    size_t count;
    size_t open_count;
    uintptr_t open_pages[most_pages];
    // The line after the one that a store starts in, as it was before.
    const volatile uint64_t* next_line;
    Line next_line_before;
    Access accesses[most_accesses];
};

thread_local Trace* trace = nullptr;
constexpr greg_t single_step = 0x100;  // In EFLAGS.
constexpr greg_t write_fault = 2;      // In a page fault's error code.

long system_call(long number, uintptr_t first = 0, uintptr_t second = 0, long third = 0) {
    asm volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

// Rings are on hugepages if the machine has any.
void protect_page(uintptr_t address, int rights) {
    if (system_call(SYS_mprotect, address / page * page, page, rights) != 0)
        system_call(SYS_mprotect, address / huge_page * huge_page, huge_page, rights);
}

void note(uintptr_t address, greg_t code, bool writes) {
    if (trace->count == Trace::most_accesses) __builtin_trap();
    trace->accesses[trace->count++] = {address, uintptr_t(code), trace->lcore, writes};
}

void on_fault(int /*signal*/, siginfo_t* fault, void* context) {
    if (trace == nullptr) return void(system_call(SYS_sched_yield));
    greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    const auto address = reinterpret_cast<uintptr_t>(fault->si_addr);
    const bool writes = (registers[REG_ERR] & write_fault) != 0;
    if (trace->open_count == Trace::most_pages) __builtin_trap();  // Then the fault is not of our making.
    note(address, registers[REG_RIP], writes);
    protect_page(trace->open_pages[trace->open_count++] = address, PROT_READ | PROT_WRITE);
    registers[REG_EFL] |= single_step;

    const size_t to_next_line = cache_line - address % cache_line;
    if (!writes || (address + to_next_line) % page == 0) return;
    trace->next_line = reinterpret_cast<uint64_t*>(static_cast<uint8_t*>(fault->si_addr) + to_next_line);
    for (size_t i = 0; uint64_t& word : trace->next_line_before) word = trace->next_line[i++];
}

void after_step(int /*signal*/, siginfo_t* /*trap*/, void* context) {
    greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
    registers[REG_EFL] &= ~single_step;
    for (size_t i = 0; const uint64_t word : trace->next_line_before)
        if (trace->next_line != nullptr && trace->next_line[i++] != word) {
            note(reinterpret_cast<uintptr_t>(trace->next_line), registers[REG_RIP], true);
            break;
        }
    trace->next_line = nullptr;
    while (trace->open_count > 0) protect_page(trace->open_pages[--trace->open_count], PROT_NONE);
}

// All that can be written, but for threads' stacks, this thread's own storage, and `spared`.
std::vector<Mapping> writable_memory(const Trace* spared) {
    constexpr uintptr_t thread_storage = 16 * page;
    const auto thread = reinterpret_cast<uintptr_t>(__builtin_thread_pointer()) / page * page;
    std::vector<Mapping> found;
    uintptr_t guard_end = 0;
    std::ifstream maps{"/proc/self/maps"};
    for (std::string line; std::getline(maps, line);) {
        Mapping all;
        char dash = 0;
        std::string rights;
        std::string device;
        std::istringstream{line} >> std::hex >> all.start >> dash >> all.end >> rights >> all.offset >>
            device >> std::dec >> all.inode;
        if (rights == "---p" && all.end - all.start == page && all.inode == 0) guard_end = all.end;
        if (!rights.starts_with("rw-") || all.start == guard_end || line.ends_with("[stack]") ||
            all.start == reinterpret_cast<uintptr_t>(spared))
            continue;
        all.holds_rings = line.find("ipath-rings") != std::string::npos;
        if (thread < all.start || thread >= all.end) {
            found.push_back(all);
            continue;
        }
        if (all.start < thread - thread_storage) found.push_back({all.start, thread - thread_storage});
        if (all.end > thread + 2 * page) found.push_back({thread + 2 * page, all.end});
    }
    return found;
}

// The list is on the stack, since the heap is among them.
void protect(const std::vector<Mapping>& memory, int rights) {
    std::array<Mapping, 2048> list;
    if (memory.size() > list.size()) throw std::length_error{"too many mappings"};
    const Mapping* const end = std::ranges::copy(memory, list.data()).out;
    for (const Mapping* each = list.data(); each != end; ++each)
        system_call(SYS_mprotect, each->start, each->end - each->start, rights);
}

// For addr2line.
std::string place_of(uintptr_t code) {
    Dl_info info{};
    dladdr(std::bit_cast<void*>(code), &info);
    return fmt::format("{} {:#x}", info.dli_fname, code - reinterpret_cast<uintptr_t>(info.dli_fbase));
}

bool is_stand_in(uintptr_t code) {
    static std::map<uintptr_t, bool> pages;
    const auto [entry, is_new] = pages.try_emplace(code / page);
    if (is_new) entry->second = place_of(code).find("librte_net_ring") != std::string::npos;
    return entry->second;
}

void judge(std::span<const Access> accesses, const std::vector<Mapping>& memory,
           const std::vector<Lcore>& lcores, Sharing& sharing) {
    // A ring is mapped once for each end, so its lines go by their place in its file.
    std::map<std::pair<uint64_t, uintptr_t>, std::map<size_t, Access>> users_by_line;
    for (const Access& access : accesses) {
        if (is_stand_in(access.code)) continue;
        const Mapping& in = *std::prev(std::ranges::upper_bound(memory, access.address, {}, &Mapping::start));
        const uintptr_t place = in.holds_rings ? access.address - in.start + in.offset : access.address;
        auto& users = users_by_line[{in.holds_rings ? in.inode : 0, place / cache_line}];
        if (Access& noted = users.try_emplace(access.lcore, access).first->second; access.writes)
            noted = access;
    }
    for (const auto& [line, users] : users_by_line) {
        const auto writers =
            std::ranges::count_if(users, [](const auto& user) { return user.second.writes; });
        if (writers == 0 || users.size() == 1) continue;
        if (line.first != 0 && writers == 1 && users.size() == 2) {
            ++sharing.ring_lines;
            continue;
        }
        std::string& conflict = sharing.conflicts.emplace_back();
        for (const auto& [lcore, access] : users)
            conflict +=
                fmt::format("{} {} {:#x} in {}; ", lcores[lcore].name, access.writes ? "writes" : "reads",
                            access.address, place_of(access.code));
    }
}

}  // namespace

std::vector<size_t> take_turns(const std::vector<Lcore>& lcores, unsigned rounds) {
    std::array<size_t, RTE_MAX_LCORE> moved{};
    const unsigned own_id = rte_lcore_id();
    for (unsigned round = 0; round < rounds; ++round)
        for (size_t index = 0; index < lcores.size(); ++index) {
            RTE_PER_LCORE(_lcore_id) = 1 + index;
            if (trace != nullptr) trace->lcore = index;
            moved.at(index) += lcores[index].turn();
        }
    RTE_PER_LCORE(_lcore_id) = own_id;
    if (trace != nullptr) trace->lcore = lcores.size();
    return {moved.begin(), moved.begin() + std::ssize(lcores)};
}

Sharing trace_turns(const std::vector<Lcore>& lcores, unsigned rounds) {
    // Shared, so that it is never merged with a neighbour.
    auto* const whole = static_cast<Trace*>(
        mmap(nullptr, sizeof(Trace), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    if (whole == MAP_FAILED) throw std::bad_alloc{};
    const std::vector<Mapping> memory = writable_memory(whole);
    for (const auto& [number, handler] : {std::pair{SIGSEGV, &on_fault}, std::pair{SIGTRAP, &after_step}}) {
        struct sigaction action{};
        action.sa_sigaction = handler;
        action.sa_flags = SA_SIGINFO;
        sigaction(number, &action, nullptr);
    }

    Sharing sharing;
    trace = whole;
    trace->lcore = lcores.size();
    protect(memory, PROT_NONE);
    sharing.moved = take_turns(lcores, rounds);
    protect(memory, PROT_READ | PROT_WRITE);
    trace = nullptr;

    const std::span accesses{whole->accesses, whole->count};
    const auto by_nobody = std::ranges::remove(accesses, lcores.size(), &Access::lcore);
    judge(accesses.first(accesses.size() - by_nobody.size()), memory, lcores, sharing);
    munmap(whole, sizeof(Trace));
    return sharing;
}

}  // namespace ipath::test
