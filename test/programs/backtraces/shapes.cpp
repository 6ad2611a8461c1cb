// Measures a tree of shapes through virtual calls and std::function. Exceptions pass through
// frames with destructors, are thrown again, and land in outer levels of a recursion.

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#define APART __attribute__((noinline))

static int cleanups, catches;

struct Cleanup {
	APART ~Cleanup() { cleanups++; }
};

struct Named {
	virtual ~Named() = default;
	virtual std::string name() const = 0;
};

struct Shape {
	virtual ~Shape() = default;
	virtual long area() const = 0;
};

// With two bases, calls of area() go through a thunk.
struct Square : Named, Shape {
	long side;
	explicit Square(long side) : side(side) {}
	std::string name() const override { return "a square of side " + std::to_string(side); }
	APART long area() const override
	{
		if (side < 0)
			throw std::domain_error(name());
		return side * side;
	}
};

struct Group : Shape {
	std::vector<std::unique_ptr<Shape>> parts;
	long area() const override
	{
		Cleanup cleanup;
		long sum = 0;
		for (const auto &part : parts)
			sum += part->area();
		return sum;
	}
};

APART static std::unique_ptr<Shape> build(int depth, long side)
{
	if (!depth)
		return std::make_unique<Square>(side);
	auto group = std::make_unique<Group>();
	group->parts.push_back(build(depth - 1, side + 2));
	group->parts.push_back(build(depth - 1, side - 1));
	return group;
}

// Of three levels, an exception passes the first, cleans up in the second and is caught in the
// third. The first to catch it throws it again.
APART static long descend(int level, const std::function<long()> &bottom)
{
	if (!level)
		return bottom();
	if (level % 3 == 1)
		return descend(level - 1, bottom) % 1000;
	if (level % 3 == 2) {
		Cleanup cleanup;
		return descend(level - 1, bottom) + 1;
	}
	try {
		return descend(level - 1, bottom) + 2;
	} catch (const std::logic_error &error) {
		catches++;
		if (level == 3)
			throw;
		return std::string(error.what()).size();
	}
}

APART static std::string describe(const std::map<std::string, long> &areas)
{
	std::vector<std::pair<std::string, long>> rows(areas.begin(), areas.end());
	std::function<bool(long, long)> before = std::greater<long>();
	std::sort(rows.begin(), rows.end(), [&](auto &a, auto &b) { return before(a.second, b.second); });
	std::ostringstream text;
	for (const auto &[name, area] : rows)
		text << name << ": " << area << '\n';
	return text.str();
}

int main()
{
	std::map<std::string, long> areas;
	for (long side = 1; side < 12; side++) {
		auto shape = build(2, side);
		areas[Square(side).name()] = descend(7, [&] { return shape->area(); });
		if (dynamic_cast<Named *>(shape.get()))
			return 1;
	}
	try {
		// This one is thrown inside the library.
		areas["none"] = describe(areas).at(100000);
	} catch (const std::out_of_range &) {
		catches++;
	}
	return catches != 3;
}
