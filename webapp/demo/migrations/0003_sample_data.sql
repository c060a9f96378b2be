-- Two made-up organisations. The visitor belongs to the first, and must never see the second.

insert into demo.organisations (name) values ('Sample Coffee Importers'), ('Sample Machine Works');

insert into demo.shipments (organisation_id, reference, cargo, origin, destination, vessel) values
    (1, 'HW-1042', 'Green coffee, 320 bags', 'Santos', 'Rotterdam', 'Southern Tern'),
    (2, 'HW-2077', 'Lathe parts, 14 crates', 'Busan', 'Long Beach', 'Pacific Heron');

insert into demo.documents (shipment_id, name, status) values
    (1, 'Bill of lading', 'verified'),
    (1, 'Commercial invoice', 'verified'),
    (1, 'Packing list', 'pending'),
    (1, 'Certificate of origin', 'rejected'),
    (2, 'Export licence', 'pending');
