// Linked into the static binary. glibc would otherwise load the modules that the machine's nsswitch.conf names, such as
// myhostname or mdns4_minimal, and crash on those of another version. `files` and `dns` are built in from glibc 2.34 on.
#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "a static binary needs glibc 2.34 or later to look up host names"
#endif

__attribute__((constructor)) static void use_built_in_services(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
