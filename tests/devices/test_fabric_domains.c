/* The libfabric provider offers a domain for each device. */
#include <arpa/inet.h>

#include "fabric/side.h"

#define DEVICE_COUNT 3
#define VERSION FI_VERSION(1, 5)

static const char *const names[DEVICE_COUNT] = {"vbt0", "vbt1", "vbt2"};

/* NULL if there are none. `domain`, `node` and `service` may be NULL. */
static struct fi_info *offers_for(const char *domain, const char *node, const char *service)
{
    struct fi_info *hints = hints_for(sender);
    struct fi_info *offers;

    hints->domain_attr->name = domain ? strdup(domain) : NULL;

    int error = fi_getinfo(VERSION, node, service, node || service ? FI_SOURCE : 0, hints, &offers);

    check(error == 0 || error == -FI_ENODATA);
    return error ? NULL : keep_info(offers);
}

static const struct sockaddr_in *source_of(const struct fi_info *offer)
{
    return offer->src_addr;
}

/* It lasts as long as the case. */
static const char *node_of(int device)
{
    return inet_ntop(AF_INET, &source_of(offers_for(names[device], NULL, NULL))->sin_addr,
                     new_buffer(INET_ADDRSTRLEN), INET_ADDRSTRLEN);
}

static void check_all_offered(const struct fi_info *offer, uint16_t port)
{
    for (int device = 0; device < DEVICE_COUNT; device++, offer = offer->next) {
        check(offer && strcmp(offer->domain_attr->name, names[device]) == 0);
        check_equal(source_of(offer)->sin_addr.s_addr, inet_addr(node_of(device)));
        check_equal(ntohs(source_of(offer)->sin_port), port);
        check(device == 0 || strcmp(node_of(device), node_of(device - 1)) != 0);
    }
    check(!offer);
}

static void each_device_is_offered_with_its_address(void)
{
    check_all_offered(offers_for(NULL, NULL, NULL), 0);
    check_all_offered(offers_for(NULL, NULL, "7000"), 7000);
}

static void a_name_or_a_source_selects_one(void)
{
    const struct fi_info *by_source = offers_for(NULL, node_of(2), NULL);

    check(by_source && !by_source->next && strcmp(by_source->domain_attr->name, "vbt2") == 0);
    check(!offers_for("vbt1", NULL, NULL)->next);
    check(!offers_for("vbt1", node_of(2), NULL));
    check(!offers_for("vbt3", NULL, NULL));
}

static void the_providers_name_stands_for_the_first(void)
{
    const struct fi_info *offer = offers_for("verbatim", NULL, NULL);

    check(offer && !offer->next && strcmp(offer->domain_attr->name, "verbatim") == 0);
    check_equal(source_of(offer)->sin_addr.s_addr, inet_addr(node_of(0)));
}

static void an_endpoint_takes_the_address_of_its_domain(void)
{
    struct fi_info *offer = offers_for("vbt1", NULL, NULL);
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_ep *ep;
    struct sockaddr_in own;
    size_t size = sizeof(own);

    free(offer->src_addr);
    offer->src_addr = NULL;
    check_equal(fi_fabric(offer->fabric_attr, &fabric, NULL), 0);
    keep_fid(&fabric->fid);
    check_equal(fi_domain(fabric, offer, &domain, NULL), 0);
    keep_fid(&domain->fid);
    check_equal(fi_endpoint(domain, offer, &ep, NULL), 0);
    keep_fid(&ep->fid);
    check_equal(fi_getname(&ep->fid, &own, &size), 0);
    check_equal(own.sin_addr.s_addr, inet_addr(node_of(1)));
}

static void endpoints_of_two_devices_exchange_messages(void)
{
    sender->node = node_of(1);
    receiver->node = node_of(2);
    connect_sides();
    at (receiver) {
        char *buffer = new_buffer(100);

        check(strcmp(receiver->info->domain_attr->name, "vbt2") == 0);
        POST(fi_recv(receiver->ep, buffer, 100, NULL, receiver->peer, CONTEXT(1)));
    }
    at (sender) {
        POST(fi_send(sender->ep, new_pattern(100, 1), 100, NULL, sender->peer, CONTEXT(2)));
        completion(sender->tx, 2);
    }
    at (receiver)
        check_equal(completion(receiver->rx, 1).len, 100);
    step();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(each_device_is_offered_with_its_address),
        CASE(a_name_or_a_source_selects_one),
        CASE(the_providers_name_stands_for_the_first),
        CASE(an_endpoint_takes_the_address_of_its_domain),
        PAIR_CASE(endpoints_of_two_devices_exchange_messages),
    };

    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
