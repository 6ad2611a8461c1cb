// What C++ adds to flow.c: code that the compiler writes, and exceptions.

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

static volatile int sink, zero;

struct Shape {
	virtual ~Shape() = default;
	virtual int area() const = 0;
};

struct Square : Shape {
	explicit Square(int side)
		: side(side),
		  name("square")
	{
		if (side < 0)
			throw std::invalid_argument("side");
	}
	~Square() override
	{
		sink++;
	}
	int area() const override
	{
		return side * side;
	}
	int side;
	std::string name;
};

struct Point : Shape {
	int area() const override
	{
		return 0;
	}
};

struct Guard {
	~Guard()
	{
		sink--;
	}
};

template <typename T> T larger(T a, T b)
{
	if (a > b)
		return a;
	return b;
}

static std::string global = "global";

static void fail(int x)
{
	Guard guard;
	if (x)
		throw x;
	sink = 1;
}

static void pass_on(int x)
{
	std::string text = "text";
	{
		Guard guard;
		fail(x);
		sink = 2;
	}
	sink = 3;
}

static std::string describe(int x)
{
	static std::string prefix = "x";
	std::string text = prefix;
	if (x == 5)
		return "five";
	for (int i = 0; i < x; i++) {
		std::string part = "y";
		if (zero)
			continue;
		if (i == 1)
			break;
		text += part;
	}
	return text;
}

static int handle(int x)
{
	try {
		pass_on(x);
		sink = 4;
	} catch (const std::exception &) {
		return 1;
	} catch (int code) {
		sink = code;
	} catch (...) {
		throw;
	}
	try {
		sink = 5;
		describe(0);
	} catch (...) {
		sink = 6;
	}
	return 0;
}

int main()
{
	std::vector<std::unique_ptr<Shape>> shapes;
	shapes.push_back(std::make_unique<Square>(3));
	if (zero)
		shapes.push_back(std::make_unique<Point>());
	auto twice = [](int x) {
		return 2 * x;
	};
	auto unused = [](int x) {
		return 3 * x;
	};
	for (const auto &shape : shapes)
		sink = zero ? unused(1) : twice(shape->area());
	sink = larger(2, 1) + (zero ? larger(1.0, 2.0) : 0);
	sink = describe(3).size();
	return handle(1);
}
