# Debian and Ubuntu: apt install g++ libhiredis-dev libmsgpack-cxx-dev
CXXFLAGS ?= -Wall -Wextra

client: client.cpp
	$(CXX) -std=c++17 -DMSGPACK_NO_BOOST $(CXXFLAGS) -o $@ $< -lhiredis
