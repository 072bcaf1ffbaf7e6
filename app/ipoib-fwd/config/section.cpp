#include "config/section.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "config/rules.hpp"

namespace ipath::router {
namespace {

unsigned number_of(const toml::node& value, std::string_view key, unsigned least, unsigned most) {
    const auto number = value.value_exact<int64_t>();
    if (!number || *number < least || *number > most)
        throw ConfigError{value.source(), fmt::format("{} {}; use {} to {}", key,
                                                      number ? fmt::format("cannot be {}", *number)
                                                             : "must be a whole number, with no quotes",
                                                      least, most)};
    return unsigned(*number);
}

}  // namespace

ConfigError::ConfigError(const toml::source_region& place, std::string_view message)
    : SetupError{
          fmt::format("{}:{}: {}", place.path ? *place.path : "", std::max(place.begin.line, 1U), message)} {}

Section::Section(const toml::table& table, std::string_view title, Keys keys) : table_{table}, title_{title} {
    for (const auto& [key, value] : table)
        if (std::ranges::count(keys, key.str()) == 0)
            throw ConfigError{key.source(), fmt::format("{} is not a key of {}; use {}", quote(key.str()),
                                                        title, one_of(keys))};
}

void Section::refuse(std::string_view key, const std::string& cause, const std::string& remedy) const {
    const toml::node* value = find(key);
    throw ConfigError{(value != nullptr ? *value : node()).source(), cause + "; " + remedy};
}

void Section::require(std::string_view key, std::string_view example) const {
    if (find(key) == nullptr)
        refuse(key, fmt::format("{} has no {}", title_, key), fmt::format("add {} = {}", key, example));
}

const std::string& Section::text_of(const toml::node& value, std::string_view key) {
    if (!value.is_string()) throw SetupError{fmt::format("{} must be text", key), "put it in quotes"};
    const std::string& text = value.as_string()->get();
    if (text.empty()) throw SetupError{fmt::format("{} is empty", key), "give it a value, or remove it"};
    if (std::ranges::any_of(text, [](uint8_t letter) { return std::iscntrl(letter) != 0; }))
        throw SetupError{fmt::format("{} has a control character", quote(text)), "use printable text"};
    return text;
}

std::vector<const toml::node*> Section::elements(std::string_view key) const {
    const toml::node* value = find(key);
    if (value == nullptr) return {};
    if (!value->is_array()) return {value};
    std::vector<const toml::node*> all;
    for (const toml::node& element : *value->as_array()) all.push_back(&element);
    return all;
}

std::optional<unsigned> Section::number(std::string_view key, unsigned least, unsigned most) const {
    const toml::node* value = find(key);
    return value != nullptr ? std::optional{number_of(*value, key, least, most)} : std::nullopt;
}

std::vector<unsigned> Section::numbers(std::string_view key, unsigned least, unsigned most) const {
    std::vector<unsigned> all;
    for (const toml::node* value : elements(key)) all.push_back(number_of(*value, key, least, most));
    return all;
}

std::optional<bool> Section::flag(std::string_view key) const {
    const toml::node* value = find(key);
    if (value == nullptr) return std::nullopt;
    if (!value->is_boolean()) refuse(key, fmt::format("{} is a switch", key), "use true or false");
    return value->value<bool>();
}

const toml::table* Section::table(std::string_view key) const {
    const toml::node* value = find(key);
    if (value == nullptr) return nullptr;
    if (!value->is_table())
        refuse(key, fmt::format("{} must be one table", key), fmt::format("write [{}] above its keys", key));
    return value->as_table();
}

std::vector<const toml::table*> Section::tables(std::string_view key) const {
    std::vector<const toml::table*> all;
    for (const toml::node* value : elements(key)) {
        if (!value->is_table() || value == find(key))
            refuse(key, fmt::format("{} must be a list of tables", key),
                   fmt::format("write [[{}]] above each one's keys", key));
        all.push_back(value->as_table());
    }
    return all;
}

}  // namespace ipath::router
