#pragma once

#include <optional>
#include <span>

#include <toml++/toml.h>

#include "ipath/core/error.hpp"

namespace ipath::router {

// A SetupError that already says where in the file it is.
class ConfigError : public SetupError {
public:
    ConfigError(const toml::source_region& place, std::string_view message);
};

// Runs `step`, and puts the place of `node` in front of any SetupError that has none.
template <class Step>
decltype(auto) at(const toml::node& node, Step step) {
    try {
        return step();
    } catch (const ConfigError&) {
        throw;
    } catch (const SetupError& error) {
        throw ConfigError{node.source(), error.what()};
    }
}

// One table of the file. It refuses keys that it was not told of, and values of the wrong type.
class Section {
public:
    using Keys = std::span<const std::string_view>;

    // `title` is the table as the file writes it: "[[port]]".
    Section(const toml::table& table, std::string_view title, Keys keys);

    [[nodiscard]] const toml::node& node() const { return table_; }
    [[nodiscard]] const toml::node* find(std::string_view key) const { return table_.get(key); }
    [[noreturn]] void refuse(std::string_view key, const std::string& cause, const std::string& remedy) const;
    void require(std::string_view key, std::string_view example) const;

    // Calls `take` with the key's text, if it is there.
    template <class Take>
    void text(std::string_view key, Take take) const {
        if (const toml::node* value = find(key)) at(*value, [&] { take(text_of(*value, key)); });
    }
    // The same for each text of an array, or for a single one.
    template <class Take>
    void texts(std::string_view key, Take take) const {
        for (const toml::node* value : elements(key)) at(*value, [&] { take(text_of(*value, key)); });
    }

    [[nodiscard]] std::optional<unsigned> number(std::string_view key, unsigned least, unsigned most) const;
    [[nodiscard]] std::vector<unsigned> numbers(std::string_view key, unsigned least, unsigned most) const;
    [[nodiscard]] std::optional<bool> flag(std::string_view key) const;
    [[nodiscard]] const toml::table* table(std::string_view key) const;
    [[nodiscard]] std::vector<const toml::table*> tables(std::string_view key) const;

private:
    [[nodiscard]] std::vector<const toml::node*> elements(std::string_view key) const;
    static const std::string& text_of(const toml::node& value, std::string_view key);

    const toml::table& table_;
    std::string_view title_;
};

}  // namespace ipath::router
